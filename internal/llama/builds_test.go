//go:build cgo && builds

package llama_test

import (
	"maps"
	"testing"

	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
)

// TestEveryBuild installs each llama.cpp that conda-forge has.
func TestEveryBuild(t *testing.T) {
	for _, build := range []int{5649, 6191, 6402, 6441, 6999, 7126, 7327, 7423, 7700, 7880, 8224, 8606, 8646, 9222} {
		g := target{build: build}
		t.Run(g.String(), func(t *testing.T) { knownActivations(t, g) })
		t.Run(g.String()+"-t5", func(t *testing.T) { encoderDecoder.check(t, g) })
		t.Run(g.String()+"-bert", func(t *testing.T) { encoder.check(t, g) })
	}
	g := target{build: 8224, vulkan: true}
	t.Run(g.String(), func(t *testing.T) { knownActivations(t, g) })
}

// b8224 gives the norm of a delta net a permuted view, whose heads lie further apart than its tokens.
func TestEveryBuildTellsHeadsFromAsManyTokens(t *testing.T) {
	spec := synth.Hybrid()
	isNoNorm := func(key series, _ []row) bool { return key.kind != profile.NormInput }
	for _, g := range []target{{build: 8224}, pinnedCPU} {
		job := g.job(t, spec, text)
		whole := g.record(t, job)
		job.Ubatch = spec.StateHeads
		square := g.record(t, job)
		maps.DeleteFunc(whole.rows, isNoNorm)
		maps.DeleteFunc(square.rows, isNoNorm)
		if err := sameRows(square, whole, tolerance); err != nil || len(whole.rows) == 0 {
			t.Errorf("%s, with %d norms: %v", g, len(whole.rows), err)
		}
	}
}
