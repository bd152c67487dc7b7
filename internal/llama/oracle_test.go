//go:build cgo

package llama_test

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/synth/oracle"
)

// tolerance is what the f16 cache and a GPU's f16 matmuls cost a tiny model.
const tolerance = 0.01

// within is false for a NaN.
func within(got float32, want, tolerance float64) bool {
	return math.Abs(float64(got)-want) <= tolerance*want
}

func forward(t *testing.T, spec synth.Spec, tokens []int32) *oracle.Pass {
	t.Helper()
	pass, err := oracle.Forward(spec, tokens)
	if err != nil {
		t.Fatal(err)
	}
	return pass
}

func rms(v []float64) float64 {
	var squares float64
	for _, x := range v {
		squares += x * x
	}
	return math.Sqrt(squares / float64(len(v)))
}

// compareInputs returns the first way in which the rows of a site differ from
// the oracle's columns.
func compareInputs(got []row, want []oracle.Column, tokens []int32) error {
	if len(got) != len(want) {
		return fmt.Errorf("%d columns, want %d", len(got), len(want))
	}
	want = slices.Clone(want)
	slices.SortStableFunc(want, func(a, b oracle.Column) int {
		return cmp.Or(cmp.Compare(a.Position, b.Position), cmp.Compare(a.Expert, b.Expert))
	})
	for i, w := range want {
		g := got[i]
		samePlace := int(g.position) == w.Position && int(g.expert) == w.Expert && g.token == tokens[w.Position]
		sameSize := within(g.maxAbs, oracle.MaxAbs(w.Input), tolerance) && within(g.rms, rms(w.Input), tolerance)
		if !samePlace || !sameSize || g.nonfinite != 0 {
			return fmt.Errorf("got %+v, want position %d, expert %d, max %g, rms %g",
				g, w.Position, w.Expert, oracle.MaxAbs(w.Input), rms(w.Input))
		}
	}
	return nil
}

// checkInputs compares every matmul that has a weight with the oracle.
func checkInputs(t *testing.T, r result, spec synth.Spec, tokens []int32) {
	t.Helper()
	pass := forward(t, spec, tokens)
	for _, site := range pass.Sites {
		if err := compareInputs(r.inputs(site), pass.Products[site], tokens); err != nil {
			t.Errorf("%s: %v", site, err)
		}
	}
	for _, s := range r.Sites {
		if s.WeightType != "" && !slices.Contains(pass.Sites, s.Name) {
			t.Errorf("the profile has %s, which the model does not", s.Name)
		}
	}
	complete := r.TokensPlanned == r.Tokens && r.ChunksDone == r.ChunksPlanned
	if len(r.Gaps) > 0 || r.Tokens != int64(len(tokens)) || !complete {
		t.Errorf("%d of %d tokens, %d of %d chunks, gaps %v; want all %d tokens",
			r.Tokens, r.TokensPlanned, r.ChunksDone, r.ChunksPlanned, r.Gaps, len(tokens))
	}
}

func TestTheComparisonCanFail(t *testing.T) {
	want := []oracle.Column{{Expert: -1, Input: []float64{-2, 2}}}
	good := row{expert: -1, token: 7, maxAbs: 2, rms: 2}
	if err := compareInputs([]row{good}, want, []int32{7}); err != nil {
		t.Fatal(err)
	}
	for name, damage := range map[string]func(*row){
		"NaN":       func(r *row) { r.maxAbs = float32(math.NaN()) },
		"2% off":    func(r *row) { r.maxAbs *= 1.02 },
		"nonfinite": func(r *row) { r.nonfinite = 1 },
		"expert":    func(r *row) { r.expert = 0 },
	} {
		bad := good
		damage(&bad)
		if compareInputs([]row{bad}, want, []int32{7}) == nil {
			t.Errorf("%s is accepted", name)
		}
	}
}
