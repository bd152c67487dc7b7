//go:build cgo

package llama_test

// These are the ways in which the engine's own rounding can hide a range.

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/synth/oracle"
	"github.com/rangeprof/rangeprof/profile"
)

// kindSets are all the kinds, and inputs alone, for which fewer results are checked.
var kindSets = [][]profile.Kind{profile.Kinds, nil}

func hasGap(r result, site, reason string) bool {
	return slices.ContainsFunc(r.Gaps, func(g profile.Gap) bool {
		return g.Site == site && strings.Contains(g.Reason, reason)
	})
}

func TestFlushedColumnsKeepTheirTrueSize(t *testing.T) {
	for name, c := range map[string]struct {
		target target
		spec   synth.Spec
		zeros  string // the site whose input the engine makes zeros of
	}{
		"weights that Vulkan narrows": {vulkan, synth.Dense().Scaled("blk.1.ffn_up.weight", 1e-8), "blk.1.ffn_down"},
		"an input that Q8_0 scales to nothing": {
			pinnedCPU, synth.Dense().WithType(gguf.Q8_0).Scaled("blk.2.ffn_norm.weight", 1e-7), "blk.2.ffn_down",
		},
		"an input that F16 narrows": {
			oldCPU, synth.Dense().WithType(gguf.F16).Scaled("blk.0.ffn_norm.weight", 1e-9), "blk.0.ffn_down",
		},
		"V in the cache": {pinnedCPU, synth.Dense().Scaled("blk.1.attn_v.weight", 1e-9), "blk.1.attn_output"},
	} {
		t.Run(name, func(t *testing.T) {
			job := c.target.job(t, c.spec, text)
			job.Ubatch = 19 // wide enough for Vulkan to narrow, and too narrow for BLAS
			pass := forward(t, c.spec, c.spec.Tokenize(text))
			for _, job.Kinds = range kindSets {
				r := c.target.record(t, job)
				for i, want := range pass.Products[c.zeros] {
					// 8-bit activations cost the layers before it a few parts in a hundred.
					if got := r.inputs(c.zeros)[i]; !within(got.maxAbs, oracle.MaxAbs(want.Input), 10*tolerance) {
						t.Fatalf("got %+v, want %g", got, oracle.MaxAbs(want.Input))
					}
				}
				if len(r.Flushed) == 0 || len(r.Faults)+len(r.Gaps) > 0 {
					t.Errorf("flushed %v, faults %v, gaps %v", r.Flushed, r.Faults, r.Gaps)
				}
			}
			job.NoRepair = true
			r := c.target.record(t, job)
			if r.inputs(c.zeros)[1].maxAbs != 0 || !hasGap(r, c.zeros, "flushed") {
				t.Errorf("without repair, the input is %+v and the gaps are %v", r.inputs(c.zeros)[1], r.Gaps)
			}
		})
	}
}

func TestTrueZerosAreNoGap(t *testing.T) {
	spec := synth.Dense().WithType(gguf.F16).Scaled("blk.1.ffn_up.weight", 0).Scaled("blk.2.attn_v.weight", 0)
	for _, g := range pinnedTargets {
		for _, noRepair := range []bool{false, true} {
			job := g.job(t, spec, text)
			job.NoRepair = noRepair
			r := g.record(t, job)
			if r.inputs("blk.1.ffn_down")[1].maxAbs != 0 || len(r.Gaps)+len(r.Faults)+len(r.Flushed) > 0 {
				t.Errorf("%s: gaps %v, faults %v, flushed %v", g, r.Gaps, r.Faults, r.Flushed)
			}
			if want := []string{"blk.1.ffn_up.weight", "blk.2.attn_v.weight"}; !slices.Equal(r.ZeroWeights, want) {
				t.Errorf("%s: the matrices of zeros are %v", g, r.ZeroWeights)
			}
		}
	}
}

func TestCacheOverflowIsAFaultAndWhatFollowsIsTrue(t *testing.T) {
	for name, c := range map[string]struct {
		spec synth.Spec
		kind profile.Kind
	}{
		"a key that makes no NaN": {synth.Dense().WithHiddenKey(1, " the", 9e4), profile.Key},
		"a value": {
			planted(synth.Plant{Kind: profile.Value, Site: "blk.1.attn", Token: " the", Magnitude: 9e4}),
			profile.Value,
		},
	} {
		for _, g := range targets {
			for _, flash := range []string{"on", "off"} {
				t.Run(fmt.Sprintf("%s/%s/flash-%s", name, g, flash), func(t *testing.T) {
					// The token is in the second batch of four, and the second prompt has none.
					const other = "One more prompt, with an empty cache."
					job := g.job(t, c.spec, text, other)
					job.Flash = flash
					job.Ubatch = 16
					for _, job.Kinds = range kindSets {
						r := g.record(t, job)
						f := firstFault(t, r)
						if f.Site != "blk.1.attn" || f.Kind != c.kind || !within(f.Value, 9e4, tolerance) ||
							f.Position != positionOf(c.spec) || !f.Repaired || f.Columns != 1 {
							t.Errorf("the faults are %+v", r.Faults)
						}
						checkPrompt(t, r, c.spec, 0, text)
						checkPrompt(t, r, c.spec, 1, other)
					}
				})
			}
		}
	}
}

// checkPrompt compares the inputs of one prompt with the oracle.
func checkPrompt(t *testing.T, r result, spec synth.Spec, prompt int32, text string) {
	t.Helper()
	tokens := spec.Tokenize(text)
	pass := forward(t, spec, tokens)
	for _, site := range pass.Sites {
		rows := slices.DeleteFunc(slices.Clone(r.inputs(site)), func(r row) bool { return r.prompt != prompt })
		if err := compareInputs(rows, pass.Products[site], tokens); err != nil {
			t.Errorf("prompt %d, %s: %v", prompt, site, err)
		}
	}
}

func TestAnInfiniteKeyIsAFaultWithoutRepairToo(t *testing.T) {
	job := pinnedCPU.job(t, synth.Dense().WithHiddenKey(1, " the", 9e4), text)
	job.NoRepair = true
	r := pinnedCPU.record(t, job)
	f := firstFault(t, r)
	if f.Kind != profile.Key || f.Repaired || len(r.Faults) > 1 || hasNonfinite(r, "output") {
		t.Errorf("the faults are %+v, and NaN reaches the head: %v", r.Faults, hasNonfinite(r, "output"))
	}
}

func TestEachTypeOfCacheOverflowsAtItsOwnLimit(t *testing.T) {
	for _, c := range []struct {
		cache     string
		key       float64
		overflows bool
	}{
		{"q8_0", 9e4, false}, {"q8_0", 1e9, true},
		{"f32", 9e4, true}, // flash attention casts it to f16
	} {
		job := pinnedCPU.job(t, synth.Dense().WithHiddenKey(1, " the", c.key), text)
		job.CacheK = c.cache
		job.Flash = "on"
		job.Ubatch = 16
		r := pinnedCPU.record(t, job)
		ofKey := func(f profile.Fault) bool { return f.Kind == profile.Key && f.Repaired }
		if slices.ContainsFunc(r.Faults, ofKey) != c.overflows || hasNonfinite(r, "output") {
			t.Errorf("%+v: the faults are %+v", c, r.Faults)
		}
	}
}

func TestRunningSumsAreComputedNearTheLimit(t *testing.T) {
	for _, base := range []synth.Spec{synth.Dense(), synth.MoE(), synth.Dense().WithType(gguf.Q8_0)} {
		for _, peak := range []float64{4e4, 2.6e5} {
			spec := base.WithRunningSum(1, " the", peak)
			r := pinnedCPU.record(t, pinnedCPU.job(t, spec, text))
			site := spec.Plants[0].Site
			sum := r.rows[series{profile.RunningSum, site}][positionOf(spec)]
			result := r.rows[series{profile.Output, site}][positionOf(spec)]
			if sum.bound || !within(sum.maxAbs, peak, tolerance) || result.maxAbs > 2e4 || len(r.Faults) > 0 {
				t.Errorf("%s, %g: the running sum is %+v, the result %+v, and the faults %v",
					spec.Name, peak, sum, result, r.Faults)
			}
		}
	}
}

func TestALowerEdgeHasLowerBoundsComputed(t *testing.T) {
	spec := synth.Dense().WithRunningSum(1, " the", 1e4)
	job := pinnedCPU.job(t, spec, text)
	job.LowestEdge = 100
	r := pinnedCPU.record(t, job)
	checkKinds(t, r, spec, spec.Tokenize(text), 3*tolerance)
	for key, rows := range r.rows {
		if i := slices.IndexFunc(rows, func(r row) bool { return r.bound && r.maxAbs >= 100 }); i >= 0 {
			t.Errorf("%v has %+v", key, rows[i])
		}
	}
}

func TestAClampIsTracedToWhatOverflowed(t *testing.T) {
	for kind, spec := range map[profile.Kind]synth.Spec{
		profile.RunningSum: synth.Dense().WithType(gguf.F16).WithRunningSum(1, " the", 2e5),
		profile.Weight:     synth.Dense().WithHeavyWeight(1, 2e5),
	} {
		job := vulkan.job(t, spec, text)
		for _, job.Kinds = range kindSets {
			r := vulkan.record(t, job)
			f := firstFault(t, r)
			if f.Kind != kind || f.Layer != 1 || !within(f.Value, 2e5, tolerance) || !f.Repaired {
				t.Errorf("%s: the faults are %+v", kind, r.Faults)
			}
			checkInputs(t, r, spec, spec.Tokenize(text))
		}
	}
}

// checkPatches compares the first convolution's input with the embeddings, which it is made of.
func checkPatches(t *testing.T, patches []row, spec synth.Spec, tokens []int32) {
	t.Helper()
	const kernel = 7
	weights, err := spec.Weights()
	if err != nil {
		t.Fatal(err)
	}
	embeddings := oracle.Dequantize(gguf.F32, weights["token_embd.weight"].Data)
	for i, got := range patches {
		want := 0.0
		for _, token := range tokens[max(0, i-kernel/2):min(len(tokens), i+kernel/2+1)] {
			want = math.Max(want, oracle.MaxAbs(embeddings[int(token)*spec.Width:][:spec.Width]))
		}
		if !within(got.maxAbs, want, tolerance) || got.nonfinite > 0 {
			t.Fatalf("patch %d is %+v, want %g", i, got, want)
		}
	}
}

func TestAConvolutionsInputIsMeasuredBeforeItsCast(t *testing.T) {
	base := synth.Convolutional()
	tokens := base.Tokenize(text)
	at := int(tokens[positionOf(base)])*base.Width + 5
	for name, spec := range map[string]synth.Spec{
		"healthy": base,
		"large":   base.WithValue("token_embd.weight", at, 4e5),
		"tiny":    base.Scaled("token_embd.weight", 1e-9),
	} {
		for _, g := range pinnedTargets {
			r := g.record(t, g.job(t, spec, text))
			checkPatches(t, r.inputs("conv1d"), spec, tokens)
			if len(r.inputs("conv1d")) != len(tokens) || hasNonfinite(r, "output") || len(r.Gaps) > 0 {
				t.Errorf("%s, %s: %d patches, gaps %v, faults %v", name, g, len(r.inputs("conv1d")), r.Gaps, r.Faults)
			}
			if name != "large" {
				if len(r.Faults) > 0 || len(r.rows[series{profile.NormInput, "posnet.0.norm1"}]) == 0 {
					t.Errorf("%s, %s: the group norm is missing, or there are faults: %v", name, g, r.Faults)
				}
				continue
			}
			cast := r.rows[series{profile.Cast, "conv1d.cast"}]
			f := firstFault(t, r)
			if f.Kind != profile.Cast || f.Value != 4e5 || !f.Repaired || cast[0].maxAbs != 4e5 {
				t.Errorf("%s: the cast is %+v, and the faults are %+v", g, cast, r.Faults)
			}
		}
	}
}

// A delta net's readout is linear in V, and goes nowhere but into a norm of each head.
func TestADeltaNetsReadoutIsMeasured(t *testing.T) {
	peak := func(factor float64) float32 {
		spec := synth.Hybrid()
		spec = spec.Edited("blk.0.ssm_conv1d.weight", func(values []float32) {
			for i := len(values) * 2 / 3; i < len(values); i++ { // V's channels
				values[i] *= float32(factor)
			}
		})
		rows := pinnedCPU.record(t, pinnedCPU.job(t, spec, text)).rows[series{profile.NormInput, "blk.0.ssm_norm"}]
		if len(rows) != len(spec.Tokenize(text)) {
			t.Fatalf("the readout has %d rows", len(rows))
		}
		return slices.MaxFunc(rows, func(a, b row) int { return int(a.maxAbs - b.maxAbs) }).maxAbs
	}
	small, large := peak(1e6), peak(1e8)
	if large < profile.F16Max || !within(large, 100*float64(small), tolerance) {
		t.Errorf("the readout goes from %g to %g", small, large)
	}
}
