//go:build cgo

package run

import (
	"slices"
	"testing"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

func TestOneColumnHasRoomUnlessItOverflows(t *testing.T) {
	// Each result is its one activation times a weight, and the first has an NMSE of 4e-3.
	for _, c := range []struct {
		input, weight, got float32
		want               proof.Outcome
	}{
		{7, 1, 6.5504, proof.Holds},
		{70000, 0.5, 65504 * 0.5, proof.Clamped},
		{35000, 2, 65504, proof.Clamped},
	} {
		const columns = 64
		inputs := append([]float32{c.input}, slices.Repeat([]float32{1}, columns-1)...)
		s := nodeResult{rows: 1, runs: []int{columns}, operand: ggml.F16}
		s.largest = func(i int) float32 { return inputs[i] }
		s.recompute = func(some []int, alter func([]float32)) (results []float32, _ error) {
			for _, i := range some {
				column := []float32{inputs[i]}
				alter(column)
				results = append(results, column[0]*c.weight)
			}
			return results, nil
		}
		for _, x := range inputs {
			s.want = append(s.want, x*c.weight)
		}
		s.got = append([]float32{c.got}, s.want[1:]...)
		s.errs = measure.Columns(s.got, s.want, 1, 1)
		if judged, err := s.judge(5e-4); err != nil || judged[0].Outcome != c.want {
			t.Errorf("%+v: got %+v, %v", c, judged[0], err)
		}
	}
}
