//go:build cgo

package run

import (
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/internal/probe/devices"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

func simulation(t *testing.T, w Workload, narrowings ...string) Simulation {
	t.Helper()
	job := Simulation{Workload: w, MaxKL: proof.DefaultKL, MaxNMSE: probe.DefaultLimit}
	for _, text := range narrowings {
		n, err := devices.ParseNarrowing(text)
		if err != nil {
			t.Fatal(err)
		}
		job.Narrowings = append(job.Narrowings, n)
	}
	return job
}

func simulated(t *testing.T, job Simulation, env ...string) *proof.Simulation {
	t.Helper()
	s, err := Simulate(t.Context(), job, withEnv(append(testenv.GPU(t), env...)...))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// Five narrowings take two rounds.
func TestSimulateTheDemo(t *testing.T) {
	t.Parallel()
	s := simulated(t, simulation(t, workload(t, synth.Demo()), "f16", "f16+clamp", "tensor", "column", "2^-6"))
	tokens := int64(len(synth.Demo().Tokenize(synth.DemoPrompt)))
	for i, want := range []proof.Outcome{proof.Nonfinite, proof.Wrong, proof.Holds, proof.Holds, proof.Holds} {
		trial := &s.Trials[i]
		if trial.Logits.Positions != tokens || len(trial.Sites) != 4*7+1 || trial.Sites[0].Checked != tokens {
			t.Errorf("%s covers %d positions and %d sites", trial.Name, trial.Logits.Positions, len(trial.Sites))
		}
		if want == proof.Holds {
			wantVerdict(t, s.ChecksOf(trial), profile.Pass)
			continue
		}
		wantVerdict(t, s.ChecksOf(trial), profile.Fail)
		f := proof.Failing(trial.Sites)
		if len(f) != 1 || f[0].Name != "blk.2.ffn_down" ||
			f[0].Worst.Outcome != want || f[0].Worst.Position != plantedAt {
			t.Errorf("%s fails %+v", trial.Name, f)
		}
	}
	plain := s.Trials[0].Logits
	clamp := s.Trials[1].Logits
	prescaled := s.Trials[4].Logits
	if plain.Nonfinite == 0 || plain.BaseNonfinite != 0 || clamp.Nonfinite != 0 ||
		clamp.MaxAt.Position != plantedAt || !(clamp.MaxKL > 100*prescaled.MaxKL) {
		t.Errorf("the results did not go back into the graph: %+v\n%+v\n%+v", plain, clamp, prescaled)
	}
	const lost = 1 - 65504/9.1e4 // of the one value that makes the column
	wantNear(t, "the clamp's NMSE", proof.Ranked(s.Trials[1].Sites)[0].Worst.NMSE, lost*lost, 0.02)
}

func TestAPrescaleLosesTinyActivations(t *testing.T) {
	t.Parallel()
	spec := synth.Dense()
	spec.Plants = []synth.Plant{{Kind: profile.Input, Site: "blk.1.ffn_down", Token: " the", Magnitude: 5e-5}}
	s := simulated(t, simulation(t, workload(t, spec), "f16", "2^-6"))
	wantVerdict(t, s.ChecksOf(&s.Trials[0]), profile.Pass)
	failing := proof.Failing(s.Trials[1].Sites)
	if len(failing) != 1 || failing[0].Name != "blk.1.ffn_down" || failing[0].Failed != 1 {
		t.Fatalf("2^-6 fails %+v", failing)
	}
	wantVerdict(t, s.Checks(), profile.Fail)
	wantNear(t, "the NMSE", failing[0].Worst.NMSE, profile.Prescaled(-6).NMSE(failing[0].Worst.RMS), 0.5)
}

// In batches of 16 the engine rounds activations to suit the weights, so a matmul
// that kept the engine's result would show.
func TestTheReferenceIsTheOracle(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spec  synth.Spec
		large bool
	}{
		"q4_K":                {spec: synth.Dense().WithType(gguf.Q4_K)},
		"adapter":             {spec: synth.Adapted().WithType(gguf.Q8_0)},
		"a gate of one row":   {spec: synth.SharedExpert().WithType(gguf.Q8_0)},
		"dequantized by ggml": {spec: synth.Dense().WithType(gguf.Q4_1), large: true},
		"experts, in slabs":   {spec: synth.MoE().WithType(gguf.Q8_0), large: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := simulation(t, inF32(workload(t, c.spec)), "f32")
			env := []string{}
			job.Ubatch = 16
			if c.large {
				job.Adapter.Memory = 300 << 10
				env = []string{likeLarge + "=1"}
			}
			s := simulated(t, job, env...)
			wantVerdict(t, s.Checks(), profile.Pass)
			trial := s.Trials[0]
			wantNear(t, "the perplexity", trial.Logits.BasePerplexity, truthOf(t, c.spec).perplexity(), 1e-5)
			wantNear(t, "the ratio", trial.Logits.Ratio, 1, 1e-5)
			if !slices.Contains(names(trial.Sites), "blk.0.kqv") ||
				(s.Streamed > 0) != c.large || s.Streamed == s.Products {
				t.Errorf("streamed %d of %d products at %v", s.Streamed, s.Products, names(trial.Sites))
			}
		})
	}
}

func TestOnlyChosenSitesAreNarrowed(t *testing.T) {
	t.Parallel()
	job := simulation(t, workload(t, synth.Demo()), "f16")
	job.Sites = []string{"blk.1.ffn_*", "output"}
	job.Context = 32
	job.Generate = 3
	s := simulated(t, job)
	wantVerdict(t, s.Checks(), profile.Pass)
	got := names(s.Trials[0].Sites)
	if !slices.Equal(got, []string{"blk.1.ffn_gate", "blk.1.ffn_up", "blk.1.ffn_down", "output"}) {
		t.Errorf("narrowed %v", got)
	}
	positions := s.Trials[0].Logits.Positions
	want := len(synth.Demo().Tokenize(synth.DemoPrompt)) + 3
	if positions != int64(want) {
		t.Errorf("compared %d positions, want %d", positions, want)
	}
	job.Sites = []string{"ffn_dwn"}
	job.Context = 0 // one chunk, which generates
	s, err := Simulate(t.Context(), job, withEnv(testenv.GPU(t)...))
	if err == nil || !strings.Contains(err.Error(), "matches no site") {
		t.Errorf("got %v", err)
	} else {
		wantVerdict(t, s.Checks(), profile.Unjudged)
	}
	job.Generate = 0
	job.Ubatch = 4
	if s, err := Simulate(t.Context(), job, withEnv(testenv.GPU(t)...)); err == nil || s != nil {
		t.Errorf("a mistyped pattern ran on past its first batch: %+v, %v", s, err)
	}
}

func TestSimulateOtherModels(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spec synth.Spec
		want profile.Verdict
	}{
		"an encoder has no logits": {synth.Encoder(), profile.Unjudged},
		"encoder-decoder":          {synth.EncoderDecoder(), profile.Pass},
		"NaN on both sides":        {edited(synth.Dense(), "blk.1.ffn_up.weight", plantNaN), profile.Fail},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := simulation(t, workload(t, c.spec), "2^-6")
			if c.spec.Architecture == synth.T5 {
				job.Generate = 2
			}
			wantVerdict(t, simulated(t, job).Checks(), c.want)
		})
	}
}
