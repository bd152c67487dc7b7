//go:build cgo

package llama_test

import (
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/synth/oracle"
	"github.com/rangeprof/rangeprof/profile"
)

const pooledHead = "cls.output"

func TestBothHeadsOfARerankerAreRecordedOnce(t *testing.T) {
	const generate = 2
	spec := synth.Reranker()
	tokens := spec.Tokenize(text)
	pass := forward(t, spec, tokens)
	// A decoder is pooled by its last token, so both heads read the same column.
	pooled := oracle.MaxAbs(pass.Products["output"][len(tokens)-1].Input)
	for _, g := range pinnedTargets {
		t.Run(g.String(), func(t *testing.T) {
			job := g.job(t, spec, text, text)
			job.Generate = generate
			r := g.record(t, job)
			if len(r.Gaps)+len(r.Faults)+len(r.Unused) > 0 || r.Tokens != r.TokensPlanned {
				t.Errorf("gaps %v, faults %v, unused %v, %d tokens", r.Gaps, r.Faults, r.Unused, r.Tokens)
			}
			for key, rows := range r.rows {
				if key.site != pooledHead && len(rows) != int(r.Tokens) {
					t.Errorf("%v has %d rows for %d tokens", key, len(rows), r.Tokens)
				}
			}
			for _, site := range pass.Sites {
				// The second prompt follows the first one's run with pooling.
				rows := slices.DeleteFunc(r.inputs(site), func(r row) bool {
					return r.prompt == 0 || r.phase == profile.PhaseGenerated
				})
				if err := compareInputs(rows, pass.Products[site], tokens); err != nil {
					t.Errorf("%s: %v", site, err)
				}
				if got, want := r.site(t, site).Products[g.device()], int64(2*(1+generate)); got != want {
					t.Errorf("%s counts %d matmuls, want %d", site, got, want)
				}
			}
			rows := r.inputs(pooledHead)
			if len(rows) != 2 || !within(rows[1].maxAbs, pooled, tolerance) {
				t.Errorf("%s has %+v, want %g for each prompt", pooledHead, rows, pooled)
			}
		})
	}
}

func TestAFaultInARerankerIsCountedOnce(t *testing.T) {
	columns := map[string]int{"blk.1.ffn_up": len(synth.Reranker().Tokenize(text)), pooledHead: 1}
	for site, want := range columns {
		spec := synth.Reranker()
		spec.Edit = func(name string, values []float32) {
			if name == site+".weight" {
				values[0] = float32(math.NaN())
			}
		}
		faults := pinnedCPU.record(t, pinnedCPU.job(t, spec, text)).Faults
		if len(faults) != 1 || faults[0].Site != site || faults[0].Columns != int64(want) {
			t.Errorf("got %+v, want one fault of %d columns at %s", faults, want, site)
		}
	}
}

func TestARerankersFlushedColumnsAreCountedOnce(t *testing.T) {
	spec := synth.Reranker()
	spec.Edit = func(name string, values []float32) {
		if name == "blk.1.attn_v.weight" {
			for i := range values {
				values[i] *= 1e-9
			}
		}
	}
	got := pinnedCPU.record(t, pinnedCPU.job(t, spec, text)).Flushed
	spec.Classifier = false
	want := pinnedCPU.record(t, pinnedCPU.job(t, spec, text)).Flushed
	if len(want) == 0 || !maps.Equal(got, want) {
		t.Errorf("flushed %v, and without the reranker's head %v", got, want)
	}
}
