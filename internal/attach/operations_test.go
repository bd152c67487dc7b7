//go:build cgo && linux

package attach_test

import (
	"math"
	"testing"

	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
)

// The counts of patches follow from the shapes in testdata/operations.c, whose large
// element is at x = 4 and y = 1.
func TestAConvolutionsInputKeepsItsTrueSize(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	program := d.compile("operations", "operations", d.withGGML()...)
	for name, want := range map[string]struct{ columns, large int }{
		"im2col":    {columns: 4 * 4, large: 1},
		"im2col_3d": {columns: 7 * 3, large: 2},
		"direct":    {columns: 1, large: 1},
	} {
		d.start(attached([]string{program, name}, "--prescale", "1")).exits(1, "FAIL", "400000")
		rows := d.profile("out.arrow").rows[series{profile.Input, "conv"}]
		large := 0
		for _, r := range rows {
			if r.maxAbs == 4e5 {
				large++
			}
		}
		if len(rows) != want.columns || large != want.large {
			t.Errorf("%s: got %+v, want %+v", name, rows, want)
		}
	}
}

func TestCastsAndUnknownOperationsAreNotSkipped(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	program := d.compile("operations", "operations", d.withGGML()...)
	d.start(attached([]string{program, "cast"})).exits(1, "its cast reaches 400000")
	d.start(attached([]string{program, "mask"}, "--gate", "all")).exits(0, "PASS")
	d.start(attached([]string{program, "custom"})).exits(2, "the operation MAP_CUSTOM1")
}

func TestAProgramsWeightsAreReadToo(t *testing.T) {
	spec := synth.Dense()
	d := cpuWorkdir(t, spec.WithValue("token_embd.weight", (spec.Vocabulary-1)*spec.Width, math.NaN()))
	d.start(attached(d.program("threads"))).exits(1, "has NaN in token_embd.weight")
}

// attach repairs nothing, so the true size of what follows a flush stays unknown.
func TestFlushedZerosCannotPass(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense().Scaled("blk.1.attn_v.weight", 1e-9))
	d.start(attached(d.program("threads"), "--prescale", "1")).exits(2, "may have flushed")
}
