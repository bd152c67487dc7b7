//go:build cgo

package llama

import (
	"slices"
	"testing"
)

func TestFitKeepsTheLeastOnTheCPU(t *testing.T) {
	head := []layerSize{{others: 10}}
	dense := slices.Concat(slices.Repeat([]layerSize{{others: 9, cachePerToken: 1}}, 7), head)
	moe := slices.Concat(dense[:1], slices.Repeat([]layerSize{{experts: 90, others: 10}}, 6), head)
	for _, c := range []struct {
		layers []layerSize
		room   []int64
		shares []float64
		want   string
	}{
		{dense, nil, nil, ""},
		{dense, []int64{80}, []float64{1}, ""},
		{dense, []int64{79}, []float64{1}, "-ngl 6"},
		{dense, []int64{-5}, []float64{1}, "-ngl 0"},
		{dense, []int64{60, 20}, []float64{3, 1}, ""},
		{dense, []int64{60, 20}, []float64{1, 1}, "-ngl 4"},
		{dense, []int64{-5, 80}, []float64{0, 1}, ""},
		{moe, []int64{619}, []float64{1}, "-ncmoe 2"},
		{moe, []int64{80}, []float64{1}, "-ncmoe 7"},
		{moe, []int64{40}, []float64{1}, "-ngl 3 -ncmoe 7"},
	} {
		if got := (memoryPlan{c.layers, c.room, c.shares}).fit(1).String(); got != c.want {
			t.Errorf("with room for %v in shares of %v: got %q, want %q", c.room, c.shares, got, c.want)
		}
	}
}
