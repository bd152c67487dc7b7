//go:build cgo

package fix

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/fix/plan"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

func largeInput() synth.Spec { return planted(synth.Dense(), profile.Input, "blk.1.ffn_down", 9e4) }

func largeResult() synth.Spec { return planted(synth.Dense(), profile.Output, "blk.1.ffn_down", 2e5) }

func TestEveryKindIsMendedAndTheLogitsStay(t *testing.T) {
	dense := synth.Dense()
	valueSum := planted(dense, profile.ValueSum, "blk.1.attn", 9e4)
	for _, c := range []struct {
		kind     profile.Kind
		problem  gate.Problem
		spec     synth.Spec
		residual bool // it has to move
	}{
		{profile.Input, gate.Above, largeInput(), false},
		{profile.Input, gate.Below, planted(dense, profile.Input, "blk.1.ffn_down", 2e-5), false},
		{profile.BlockSum, gate.Above, planted(dense, profile.BlockSum, "blk.1.ffn_down", 2e5), false},
		{profile.Output, gate.Above, largeResult(), true},
		{profile.RunningSum, gate.Above, dense.WithRunningSum(1, token, 2e5), true},
		{profile.Query, gate.Above, planted(dense, profile.Query, "blk.1.attn", 9e4), false},
		{profile.Key, gate.Above, planted(dense, profile.Key, "blk.1.attn", 9e4), false},
		{profile.Value, gate.Above, planted(dense, profile.Value, "blk.1.attn", 9e4), false},
		{profile.ValueSum, gate.Above, valueSum, false},
		{profile.NormInput, gate.Above, planted(dense, profile.NormInput, "blk.1.ffn_norm", 1e5), true},
		{profile.Weight, gate.Above, dense.WithHeavyWeight(1, 2e5), false},
	} {
		t.Run(string(c.kind)+" "+string(c.problem), func(t *testing.T) {
			t.Parallel()
			f := newFixer(t, c.spec)
			r := f.mustMend(t)
			i := slices.IndexFunc(r.mended(), func(m gate.Finding) bool {
				return m.Kind == c.kind && m.Problem == c.problem
			})
			if i < 0 {
				t.Fatalf("the plant is not among what was mended:\n%s", textOf(t, r))
			}
			after := r.columnAfter(r.mended()[i])
			if !after.Bound && (after.MaxAbs > profile.F16Max/4 || after.MaxAbs < 4*profile.F16Min) {
				t.Errorf("it is now %g, which leaves less than 4x of room", after.MaxAbs)
			}
			if moved := r.Plan.Residual != 0; moved != c.residual {
				t.Errorf("the residual stream's exponent is %d", r.Plan.Residual)
			}
			// The f16 cache alone costs about 1e-6.
			if nmse := errorOfLogits(t, f.Options, r.Files[0], c.spec); !(nmse < 1e-5) {
				t.Errorf("the new logits are off the oracle's by an NMSE of %g", nmse)
			}
		})
	}
}

func changed(p *plan.Plan) (names []string) {
	for _, c := range p.Changes {
		names = append(names, strings.TrimSuffix(c.Tensor, ".weight")+" "+partOf(c))
	}
	slices.Sort(names)
	return names
}

func TestOnlyTheExpertThatOverflowsChanges(t *testing.T) {
	t.Parallel()
	spec := planted(synth.MoE(), profile.Input, "blk.1.ffn_down_exps", 9e4)
	spec.Plants[0].Expert = 2
	spec.Shards = 3
	f := newFixer(t, spec)
	r := f.mustMend(t)
	want := []string{"blk.1.ffn_down_exps expert 2", "blk.1.ffn_up_exps expert 2"}
	if got := changed(r.Plan); !slices.Equal(got, want) || len(r.Files) != 3 {
		t.Errorf("it changes %v in %d files, want %v in 3", got, len(r.Files), want)
	}
	if nmse := errorOfLogits(t, f.Options, r.Files[0], spec); !(nmse < 1e-5) {
		t.Errorf("the new logits are off the oracle's by an NMSE of %g", nmse)
	}
	fixed, err := gguf.Open(r.Files[0])
	must(t, err)
	if record, _ := fixed.Text(planKey + "1"); !strings.Contains(record, `"expert":2`) {
		t.Errorf("the metadata has the plan %q", record)
	}
}

func TestBlockScalesOnlyRiseIfTheyAreSmall(t *testing.T) {
	t.Parallel()
	// One weight in each block of ffn_up's first row makes its scale barely a normal f16.
	spec := largeInput().WithType(gguf.Q8_0)
	spec = spec.Edited("blk.1.ffn_up.weight", func(values []float32) {
		row := values[len(values)-spec.Width:]
		clear(row)
		row[len(row)-1] = 127 * 1.1 * profile.F16Min
	})
	r := newFixer(t, spec).mustMend(t)
	want := []string{"blk.1.ffn_down all", "blk.1.ffn_gate all", "blk.1.ffn_norm all"}
	if got := changed(r.Plan); !slices.Equal(got, want) {
		t.Errorf("it changes %v, want %v", got, want)
	}
}

func TestEveryGraphOfAModelCounts(t *testing.T) {
	for name, spec := range map[string]synth.Spec{
		"T5":     synth.EncoderDecoder().Scaled("enc.blk.0.ffn_down.weight", 1e5),
		"BERT":   synth.Encoder().Scaled("blk.0.attn_v.weight", 1e5),
		"hybrid": synth.Hybrid().Scaled("blk.0.ffn_up.weight", 1e4).Scaled("blk.0.ffn_down.weight", 1e-2),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixer(t, spec)
			f.Options.Generate = map[string]int{"T5": 4, "hybrid": 2}[name]
			p := f.mustMend(t).Proof
			if compared := p.Logits.Positions + p.Embeddings.Columns; compared < 4 {
				t.Errorf("only %d columns were compared", compared)
			}
		})
	}
}

func TestAHealthyModelNeedsAFileOnlyForAMargin(t *testing.T) {
	t.Parallel()
	spec := planted(synth.Dense(), profile.Input, "blk.1.ffn_down", 3e4)
	r := newFixer(t, spec).mustRun(t)
	if verdict, _ := r.Outcome(); verdict != profile.Pass || r.Files != nil {
		t.Errorf("with no margin:\n%s", textOf(t, r))
	}
	f := newFixer(t, spec)
	f.Policy.Margin.Top = new(8.0)
	r = f.mustMend(t)
	if after := r.columnAfter(r.mended()[0]).MaxAbs; after > profile.F16Max/8 {
		t.Errorf("with a margin of 8, %g is left", after)
	}
}

func TestWhatIsLeftIsNamedWithItsObstacle(t *testing.T) {
	withImages := largeResult()
	withImages.ChatTemplate = "{{ messages[0].image }}"
	tinyScales := largeResult().WithType(gguf.Q8_0).Edited("token_embd.weight", func(values []float32) {
		clear(values[len(values)-32:])
		values[len(values)-1] = 127 * 1.1 * profile.F16Min
	})
	// One token's input is large, and another's is small.
	wide := largeInput()
	wide.Plants = append(wide.Plants,
		synth.Plant{Kind: profile.Input, Site: "blk.1.ffn_down", Token: " one", Magnitude: 1e-4})
	for want, spec := range map[plan.Obstacle]synth.Spec{
		plan.Operation: planted(synth.Dense(), profile.Score, "blk.1.attn", 2e5),
		plan.Projector: withImages,
		plan.Scales:    tinyScales,
		plan.OtherEdge: wide,
	} {
		t.Run(string(want), func(t *testing.T) {
			t.Parallel()
			r := newFixer(t, spec).mustRun(t)
			report := textOf(t, r)
			verdict, _ := r.Outcome()
			if verdict != profile.Fail || r.obstacleTo(r.left()[0]) != want {
				t.Fatalf("got %v:\n%s", r.Plan.Obstacles, report)
			}
			if want == plan.Scales && !strings.Contains(report, "llama-quantize") {
				t.Errorf("no line to requantize is offered:\n%s", report)
			}
			if strings.Contains(report, "rangeprof fix") {
				t.Errorf("it offers itself:\n%s", report)
			}
		})
	}
	t.Run("text only", func(t *testing.T) {
		t.Parallel()
		f := newFixer(t, withImages)
		f.TextOnly = true
		f.mustMend(t)
	})
}

func TestUnreadMatricesKeepTheResidualStream(t *testing.T) {
	t.Parallel()
	f := newFixer(t, largeResult())
	f.Out = ""
	defer f.close()
	first, err := f.open()
	must(t, err)
	original, err := f.profile(t.Context(), f.Model.Files[0], first, originalProfile)
	must(t, err)
	original.gated.Run.Unused = []string{"blk.9.nextn.eh_proj.weight"}
	p, err := f.plan(original)
	must(t, err)
	result := plan.Target{Site: "blk.1.ffn_down", Kind: profile.Output, Problem: gate.Above}
	if p.Residual != 0 || p.Obstacles[result] != plan.Unread {
		t.Errorf("the residual stream's exponent is %d, and the obstacles are %v", p.Residual, p.Obstacles)
	}
}

func TestTheProofCatchesAWrongPlan(t *testing.T) {
	whole := func(f *fixer, name string, exponent int) plan.Change {
		tensor, _ := f.Model.Tensor(name)
		c := plan.Change{Tensor: name, Exponent: exponent}
		c.Span.Tensor = name
		c.Span.To = tensor.Size / 4
		return c
	}
	for want, spoil := range map[string]func(*fixer, *plan.Plan){
		// This is what a rule that let a factor through SiLU would make.
		"KL divergence of": func(f *fixer, p *plan.Plan) {
			p.Changes = append(p.Changes, whole(f, "blk.0.ffn_gate.weight", -1), whole(f, "blk.0.ffn_up.weight", 1))
		},
		"KL divergence of NaN": func(f *fixer, p *plan.Plan) {
			p.Changes = append(p.Changes, whole(f, "output_norm.weight", 100), whole(f, "output.weight", 100))
		},
		"fitted, and would no longer": func(f *fixer, p *plan.Plan) {
			p.Changes = append(p.Changes, whole(f, "blk.0.ffn_up.weight", 16), whole(f, "blk.0.ffn_down.weight", -16))
		},
		"does not take its epsilon": func(_ *fixer, p *plan.Plan) {
			p.Epsilons = []plan.Epsilon{{Key: "llama.attention.layer_norm_rms_epsilon", From: 1, To: 1e-7}}
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			f := newFixer(t, largeInput())
			f.edit = func(p *plan.Plan) { spoil(f, p) }
			r := f.mustRun(t)
			verdict, reason := r.Outcome()
			if verdict != profile.Fail || r.Files != nil || !strings.Contains(reason, want) {
				t.Errorf("it wrote %v, and says %q", r.Files, reason)
			}
		})
	}
}

func TestNaNInAWeightLeavesNothingToProve(t *testing.T) {
	t.Parallel()
	r := newFixer(t, largeInput().WithValue("blk.0.ffn_up.weight", 7, math.NaN())).mustRun(t)
	if verdict, _ := r.Outcome(); verdict != profile.Fail || r.Plan != nil || r.Files != nil {
		t.Errorf("got:\n%s", textOf(t, r))
	}
}

// A delta net's L2 norms take the file's epsilon too, which only the first draft shows.
func TestWhatNeedsNoNewEpsilonIsStillMended(t *testing.T) {
	t.Parallel()
	spec := synth.Hybrid().Scaled("blk.0.ffn_up.weight", 1e5).Scaled("blk.0.ffn_down.weight", 1e-2).
		Scaled("blk.2.ffn_down.weight", 1e5)
	r := newFixer(t, spec).mustRun(t)
	if r.Files == nil || len(r.Plan.Epsilons) > 0 || r.obstacleTo(r.left()[0]) != plan.Operation {
		t.Errorf("got:\n%s", textOf(t, r))
	}
}

func TestTheAnswerSaysHowFarItReaches(t *testing.T) {
	t.Parallel()
	spec := synth.MoE()
	spec.Experts = 24
	f := newFixer(t, spec)
	f.Policy = gate.Policy{Backend: "cpu"}
	report := textOf(t, f.mustRun(t))
	for _, want := range []string{"NOTHING TO MEND", "in range for --backend cpu", "experts never reached"} {
		if !strings.Contains(report, want) {
			t.Errorf("%q is not in:\n%s", want, report)
		}
	}
}

func TestAChangeToTheEmbeddingsIsTold(t *testing.T) {
	t.Parallel()
	report := textOf(t, newFixer(t, planted(synth.Dense(), profile.Input, "output", 9e4)).mustMend(t))
	if !strings.Contains(report, "not normalized are 2^-3 times") {
		t.Errorf("got:\n%s", report)
	}
}

func TestAScaleOfAnInputThatMovesIsNamed(t *testing.T) {
	t.Parallel()
	spec := largeInput()
	spec.Scales = []string{"blk.0.ffn_down.input_scale", "blk.1.ffn_up.input_scale", "blk.1.ffn_down.input_scale"}
	r := newFixer(t, spec).mustMend(t)
	text := strings.Join(strings.Fields(textOf(t, r)), " ")
	if !slices.Equal(r.Plan.StaleScales, spec.Scales[2:]) || !strings.Contains(text, "ffn_down.input_scale (N = 1)") {
		t.Errorf("the stale scales are %v:\n%s", r.Plan.StaleScales, text)
	}
}

func TestAnOverrideOfTheGraphIsRefused(t *testing.T) {
	f := newFixer(t, largeInput())
	f.Options.Keys = []ggml.KeyOverride{{Key: "llama.attention.layer_norm_rms_epsilon", Value: 1e-3}}
	if _, err := f.run(t.Context()); err == nil {
		t.Error("it proved another model than it wrote")
	}
}

func TestAnInterruptLeavesNothingAndSaysSo(t *testing.T) {
	t.Parallel()
	f := newFixer(t, largeInput())
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	written := false
	f.OnBytes = func(_, _ int64) { written = true }
	f.OnTokens = func(done, _ int64) {
		if written && done > 0 {
			cancel()
		}
	}
	_, err := Run(ctx, f.Job)
	files, _ := os.ReadDir(filepath.Dir(f.Out))
	if !errors.Is(err, errInterrupted) || len(files) > 0 {
		t.Errorf("it leaves %v, and says %v", files, err)
	}
}
