//go:build cgo

package llama

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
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

func TestLongRoPEGetsAContextThatSelectsItsLongFactors(t *testing.T) {
	const original, tokens = 4096, 10
	metadata := []gguf.Entry{
		{Key: "general.architecture", Value: "phi3"},
		{Key: "phi3.rope.scaling.original_context_length", Value: uint32(original)},
	}
	factors := []gguf.Tensor{{Name: "rope_factors_long.weight", Type: gguf.F32, Shape: []int64{8}}}
	var file bytes.Buffer
	err := gguf.Write(&file, metadata, factors, func(_ gguf.Tensor, w io.Writer) error {
		return binary.Write(w, binary.LittleEndian, slices.Repeat([]float32{2}, 8))
	})
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := cmp.Or(err, os.WriteFile(path, file.Bytes(), 0o666)); err != nil {
		t.Fatal(err)
	}
	s := Session{Chunks: []Chunk{{Tokens: make([]int32, tokens)}}}
	if s.Files, err = gguf.Open(path); err != nil {
		t.Fatal(err)
	}
	for context, want := range map[int]int{original: tokens, 131072: original + 1} {
		s.Settings.Context = context
		if got := s.contextLen(); got != want {
			t.Errorf("-c %d makes a context of %d, want %d", context, got, want)
		}
	}
}
