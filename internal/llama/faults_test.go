//go:build cgo

package llama_test

import (
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
)

// positionOf returns where " the" first stands in text.
func positionOf(spec synth.Spec) int32 {
	sample := spec.Tokenize("a the")
	return int32(slices.Index(spec.Tokenize(text), sample[len(sample)-1]))
}

func firstFault(t *testing.T, r result) profile.Fault {
	t.Helper()
	if len(r.Faults) == 0 {
		t.Fatal("there is no fault")
	}
	return r.Faults[0]
}

func hasNonfinite(r result, site string) bool {
	return slices.ContainsFunc(r.inputs(site), func(r row) bool { return r.nonfinite > 0 })
}

var largeInput = synth.Plant{Kind: profile.Input, Site: "blk.1.ffn_down", Token: " the", Magnitude: 9.1e4}

// overflowing returns a job in which the engine narrows an activation of 9.1e4.
func overflowing(t *testing.T, g target) (synth.Spec, llama.Job) {
	t.Helper()
	spec := planted(largeInput).WithType(gguf.F16)
	job := g.job(t, spec, text)
	job.Ubatch = 16 // BLAS, which keeps f32, takes 32 columns or more
	return spec, job
}

func TestOverflowIsNamedAndRepaired(t *testing.T) {
	for _, g := range targets {
		for _, kinds := range kindSets {
			t.Run(g.String(), func(t *testing.T) {
				spec, job := overflowing(t, g)
				job.Kinds = kinds
				r := g.record(t, job)
				f := firstFault(t, r)
				rightPlace := f.Site == largeInput.Site && f.Layer == 1 && f.Position == positionOf(spec)
				rightCause := f.Cause == profile.CauseOverflow && f.Kind == profile.Input && f.InputsFinite
				if !rightPlace || !rightCause || !within(f.Value, 9.1e4, tolerance) ||
					!f.Repaired || f.Device != g.device() || len(r.Faults) > 1 {
					t.Errorf("the faults are %+v", r.Faults)
				}
				// The later layers are those of the same model in F32.
				f32 := g.record(t, g.job(t, planted(largeInput), text))
				agrees := func(a, b row) bool {
					return a.nonfinite == 0 && within(a.maxAbs, float64(b.maxAbs), tolerance)
				}
				for key, want := range f32.rows {
					if key.kind == profile.Input && !slices.EqualFunc(r.rows[key], want, agrees) {
						t.Errorf("%v differs from F32", key)
					}
				}
				checkInputs(t, r, spec, spec.Tokenize(text))
			})
		}
	}
}

func TestWithoutRepairTheNaNSpreads(t *testing.T) {
	_, job := overflowing(t, pinnedCPU)
	job.NoRepair = true
	r := pinnedCPU.record(t, job)
	if f := firstFault(t, r); f.Site != largeInput.Site || f.Repaired || f.Clamped || len(r.Faults) > 1 {
		t.Errorf("the faults are %+v", r.Faults)
	}
	if hasNonfinite(r, "blk.1.ffn_down") || !hasNonfinite(r, "blk.2.attn_q") || !hasNonfinite(r, "output") {
		t.Error("the NaN does not start after blk.1.ffn_down")
	}
}

func TestClampIsFoundAndRepaired(t *testing.T) {
	plant := synth.Plant{Kind: profile.Output, Site: "blk.1.ffn_down", Token: " the", Magnitude: 68706}
	spec := planted(plant).WithType(gguf.F16)
	job := vulkan.job(t, spec, text)
	r := vulkan.record(t, job)
	f := firstFault(t, r)
	if !f.Clamped || f.Site != plant.Site || f.Kind != profile.Output ||
		!within(f.Value, 68706, tolerance) || !f.Repaired {
		t.Errorf("the faults are %+v", r.Faults)
	}
	checkKinds(t, r, spec, spec.Tokenize(text), 5*tolerance) // block sums, after f16 accumulators
	job.NoRepair = true
	got := vulkan.record(t, job).rows[series{profile.Output, plant.Site}][positionOf(spec)]
	if got.maxAbs != profile.F16Max {
		t.Errorf("without repair, the result is %+v", got)
	}
}

func TestExpertIsRepaired(t *testing.T) {
	spec := synth.MoE().WithType(gguf.F16)
	spec.Plants = []synth.Plant{
		{Kind: profile.Input, Site: "blk.0.ffn_down_exps", Token: " the", Magnitude: 2.9e5, Expert: 5},
	}
	for _, g := range targets {
		r := g.record(t, g.job(t, spec, text))
		f := firstFault(t, r)
		if f.Site != "blk.0.ffn_down_exps" || f.Expert != 5 || f.Position != positionOf(spec) || !f.Repaired {
			t.Errorf("%s: the faults are %+v", g, r.Faults)
		}
		checkInputs(t, r, spec, spec.Tokenize(text))
	}
}

// The CPU's flash attention keeps its sum over V in f16 for a short batch.
func TestAttentionIsRepaired(t *testing.T) {
	spec := planted(synth.Plant{Kind: profile.ValueSum, Site: "blk.1.attn", Token: " the", Magnitude: 9e4, Repeats: 3})
	job := pinnedCPU.job(t, spec, strings.Repeat(text, 3))
	job.Ubatch = 8
	r := pinnedCPU.record(t, job)
	f := firstFault(t, r)
	if f.Site != "blk.1.attn" || f.Kind != profile.ValueSum || !within(f.Value, 9e4, tolerance) || !f.Repaired {
		t.Errorf("the faults are %+v", r.Faults)
	}
	checkKinds(t, r, spec, spec.Tokenize(job.Prompts[0].Text), 3*tolerance)
}

func TestFirstNonfiniteValueIsTraced(t *testing.T) {
	the := positionOf(synth.Dense())
	embedding := int(synth.Dense().Tokenize(text)[the]) * synth.Dense().Width
	for name, c := range map[string]struct {
		spec synth.Spec
		want profile.Fault
	}{
		"NaN in a matmul's weight": {
			synth.Dense().WithValue("blk.1.ffn_up.weight", 700, math.NaN()),
			profile.Fault{Op: "MUL_MAT", Layer: 1, Cause: profile.CauseWeights, Weight: "blk.1.ffn_up.weight"},
		},
		"inf in a norm's weight": {
			synth.Dense().WithValue("blk.2.attn_norm.weight", 5, math.Inf(-1)),
			profile.Fault{Op: "MUL", Layer: 2, Cause: profile.CauseWeights, Weight: "blk.2.attn_norm.weight"},
		},
		"NaN in one embedding": {
			synth.Dense().WithValue("token_embd.weight", embedding, math.NaN()),
			profile.Fault{
				Op: "GET_ROWS", Layer: profile.None, Position: the,
				Cause: profile.CauseWeights, Weight: "token_embd.weight",
			},
		},
		"the gate overflows f32": {
			synth.Dense().WithValue("blk.1.ffn_norm.weight", 0, 1e25),
			profile.Fault{Op: "SWIGLU", Layer: 1, Cause: profile.CauseArithmetic},
		},
	} {
		for _, flash := range []string{"on", "off"} {
			for _, g := range targets {
				t.Run(name+"/flash-"+flash+"/"+g.String(), func(t *testing.T) {
					job := g.job(t, c.spec, text)
					job.Flash = flash
					job.Ubatch = 16
					r := g.record(t, job)
					i := slices.IndexFunc(r.Faults, func(f profile.Fault) bool { return !f.Repaired })
					if i < 0 {
						t.Fatalf("the faults are %+v", r.Faults)
					}
					f := r.Faults[i]
					got := profile.Fault{
						Op: f.Op, Layer: f.Layer, Position: f.Position, Cause: f.Cause, Kind: f.Kind, Weight: f.Weight,
					}
					if got != c.want || !f.InputsFinite {
						t.Errorf("the faults are %+v", r.Faults)
					}
					if len(r.inputs("output")) != int(r.Tokens) {
						t.Errorf("the replay was recorded: %d columns for %d tokens", len(r.inputs("output")), r.Tokens)
					}
				})
			}
		}
	}
}

func TestControlShowsWhatTheHookHides(t *testing.T) {
	job := pinnedCPU.job(t, synth.Dense(), text)
	job.Control = true
	job.Generate = 3
	r := pinnedCPU.record(t, job)
	if c := r.Control; c == nil || c.Tokens != r.Tokens || c.Nonfinite+c.Changed > 0 || !(c.Worst < 1e-4) {
		t.Errorf("a healthy model gives %+v", c)
	}
	spec, job := overflowing(t, pinnedCPU) // the hook's repair hides this overflow
	job.Control = true
	c := pinnedCPU.record(t, job).Control
	if c.Nonfinite == 0 || c.Position > positionOf(spec) {
		t.Errorf("an overflow gives %+v", c)
	}
}

func TestNaNInTheHeadIsFoundWithAnyKinds(t *testing.T) {
	for _, g := range pinnedTargets {
		for _, kinds := range kindSets {
			job := g.job(t, synth.Dense().WithValue("output.weight", 700, math.NaN()), text)
			job.Kinds = kinds
			f := firstFault(t, g.record(t, job))
			if f.Cause != profile.CauseWeights || f.Weight != "output.weight" {
				t.Errorf("%s, kinds %v: the first fault is %+v", g, kinds, f)
			}
		}
	}
}

// Two adapters have the same names. A repair from the healthy one's weights
// would hide the other's NaN.
func TestEachAdapterIsRecomputedFromItsOwnWeights(t *testing.T) {
	healthy, broken := synth.Adapted(), synth.Adapted()
	broken.Edit = synth.Dense().WithValue("blk.1.ffn_up.weight.lora_a", 5, math.NaN()).Edit
	for _, specs := range [][]synth.Spec{{healthy, broken}, {broken, healthy}} {
		job := pinnedCPU.job(t, healthy, text)
		for _, spec := range specs {
			job.Adapters = append(job.Adapters, filepath.Join(t.TempDir(), "adapter.gguf"))
			if err := spec.WriteAdapter(job.Adapters[len(job.Adapters)-1]); err != nil {
				t.Fatal(err)
			}
		}
		f := firstFault(t, pinnedCPU.record(t, job))
		if f.Repaired || f.Cause != profile.CauseWeights {
			t.Errorf("the first fault is %+v", f)
		}
	}
}
