//go:build cgo

package run

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/synth/oracle"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

func verification(w Workload, batches ...int) Verification {
	return Verification{Workload: w, Batches: batches, MaxNMSE: probe.DefaultLimit}
}

func verified(t *testing.T, job Verification, env ...string) *proof.Verification {
	t.Helper()
	v, err := Verify(t.Context(), job, withEnv(env...))
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// onlyFailure returns the one site of the pass that fails.
func onlyFailure(t *testing.T, p proof.Pass, name string, outcome proof.Outcome) proof.Site {
	t.Helper()
	f := proof.Failing(p.Sites)
	period := int32(len(synth.Demo().Tokenize(synth.DemoPrompt)))
	if len(f) != 1 || f[0].Name != name || f[0].Worst.Outcome != outcome || f[0].Worst.Position%period != plantedAt {
		t.Fatalf("batch %d fails %+v, want %s %s", p.Batch, f, name, outcome)
	}
	return f[0]
}

func TestHealthyModelsPass(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spec  synth.Spec
		alter func(*Workload)
	}{
		"f16":             {spec: synth.Dense().WithType(gguf.F16)},
		"q4_K":            {spec: synth.Dense().WithType(gguf.Q4_K)},
		"experts":         {spec: synth.SharedExpert().WithType(gguf.Q8_0)},
		"adapter":         {spec: synth.Adapted()},
		"hybrid":          {spec: synth.Hybrid()},
		"encoder":         {spec: synth.Encoder()},
		"encoder-decoder": {synth.EncoderDecoder(), func(w *Workload) { w.Generate = 3 }},
		"no flash":        {synth.Dense(), func(w *Workload) { w.Flash = "off" }},
		"quantized cache": {synth.Dense(), func(w *Workload) { w.CacheK, w.CacheV = "q8_0", "q8_0" }},
		"old": {synth.MoE().WithType(gguf.Q4_0), func(w *Workload) {
			w.Engine = llama.EngineOf(testenv.Engine(t, testenv.Old))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := workload(t, c.spec)
			if c.alter != nil {
				c.alter(&w)
			}
			v := verified(t, verification(w, 1, 8, 130))
			wantVerdict(t, v.Checks(), profile.Pass)
			for _, p := range v.Passes {
				fewest := max(p.Batch, len(c.spec.Tokenize(synth.DemoPrompt))-2)
				if p.Widest != p.Batch || p.Sites[0].Checked < int64(fewest) {
					t.Errorf("batch %d had %d tokens, and checked %d columns", p.Batch, p.Widest, p.Sites[0].Checked)
				}
			}
		})
	}
}

// Below the cost of rounding, only the allowance for it lets the CPU's matmuls
// pass. Its flash attention sums V in f16, for which there is none.
func TestTheLimitFollowsRounding(t *testing.T) {
	t.Parallel()
	for _, typ := range []gguf.Type{gguf.F16, gguf.BF16, gguf.Q8_0, gguf.Q4_K} {
		job := verification(workload(t, synth.Dense().WithType(typ)), 1)
		job.MaxNMSE = 1e-12
		for _, s := range verified(t, job).Passes[0].Sites {
			if s.Op == "MUL_MAT" {
				wantNear(t, s.Name+" "+s.Type, s.Worst.Limit/s.Worst.NMSE, roundingMargin, 0.15)
			} else if s.Worst.Outcome != proof.Wrong {
				t.Errorf("got %+v", s)
			}
		}
	}
}

func TestOneColumnMayExceedTheLimitButNotByFar(t *testing.T) {
	for name, c := range map[string]struct {
		columns, outliers int
		nmse              float64
		want              proof.Outcome
	}{
		"one of many":  {512, 1, 2e-3, proof.Holds},
		"one far off":  {512, 1, 1e-2, proof.Wrong},
		"half of them": {512, 256, 2e-3, proof.Wrong},
		"the only one": {1, 1, 6e-4, proof.Wrong},
		"NaN":          {512, 1, math.NaN(), proof.Nonfinite},
	} {
		ones := func(n int) []float32 { return slices.Repeat([]float32{1}, n) }
		s := nodeResult{got: ones(c.columns), want: ones(c.columns), rows: 1, runs: []int{c.columns}, operand: ggml.F16,
			recompute: func(columns []int, _ func([]float32)) ([]float32, error) { return ones(len(columns)), nil },
			largest:   func(int) float32 { return 1 },
		}
		for i := range c.outliers {
			s.got[i] += float32(math.Sqrt(c.nmse))
		}
		s.errs = measure.Columns(s.got, s.want, 1, 1)
		if columns, err := s.judge(probe.DefaultLimit); err != nil || columns[0].Outcome != c.want {
			t.Errorf("%s: got %+v, %v", name, columns[0], err)
		}
	}
}

// wantCase compares a saved matmul with float64 arithmetic on its own operands.
func wantCase(t *testing.T, dir string, c proof.Case, test string) {
	t.Helper()
	s, err := probe.ReadSaved(filepath.Join(dir, c.File))
	if err != nil {
		t.Fatal(err)
	}
	var weights []float32
	for _, v := range oracle.Dequantize(s.Type, s.Data) {
		weights = append(weights, float32(v))
	}
	score := probe.Compare(s.Expected, s.Exact(weights), 1e-10)
	if score.Outcome != probe.Holds || slices.Max(s.Activation) < 9e4 || s.Tokens != c.Batch || c.Test != test {
		t.Errorf("%+v has %d tokens and scores %+v", c, s.Tokens, score)
	}
}

func TestTheCPUOverflowsWithF16Weights(t *testing.T) {
	t.Parallel()
	job := verification(workload(t, synth.Demo().WithType(gguf.F16)), 1, 8)
	job.CaseDir = filepath.Join(t.TempDir(), "new", "cases")
	v := verified(t, job)
	wantVerdict(t, v.Checks(), profile.Fail)
	for _, p := range v.Passes {
		s := onlyFailure(t, p, "blk.2.ffn_down", proof.Nonfinite)
		wantNear(t, "max_abs", measure.Figure(s.Worst.MaxAbs), 9.1e4, 0.01)
		if s.Type != "f16" || !slices.Equal(s.Shape, []int{320, 128}) || s.Worst.Columns != p.Batch {
			t.Errorf("got %+v", s)
		}
	}
	wantCase(t, job.CaseDir, v.Cases[0], "test_mul_mat(GGML_TYPE_F16, GGML_TYPE_F32, 128, 8, 320, {1, 1}, {1, 1})")
	if again := verified(t, job); again.Cases[0].File == v.Cases[0].File {
		t.Error("a case was overwritten")
	}
}

func TestAnExpertsOverflowIsSaved(t *testing.T) {
	t.Parallel()
	spec := synth.MoE().WithType(gguf.F16)
	spec.Plants = []synth.Plant{
		{Kind: profile.Input, Site: "blk.1.ffn_down_exps", Token: " the", Magnitude: 9.1e4, Expert: 3},
	}
	job := verification(workload(t, spec), 8)
	job.CaseDir = t.TempDir()
	v := verified(t, job)
	onlyFailure(t, v.Passes[0], "blk.1.ffn_down_exps", proof.Nonfinite)
	test := fmt.Sprintf("test_mul_mat_id(GGML_TYPE_F16, GGML_TYPE_F32, %d, %d, false, %d, 8, %d)",
		spec.Experts, spec.ExpertsUsed, spec.Width, spec.FeedForward)
	wantCase(t, job.CaseDir, v.Cases[0], test)
}

func TestAttentionIsChecked(t *testing.T) {
	t.Parallel()
	spec := synth.Dense()
	spec.Plants = []synth.Plant{{Kind: profile.Query, Site: "blk.1.attn", Token: " the", Magnitude: 9.1e4}}
	onlyFailure(t, verified(t, verification(workload(t, spec), 8)).Passes[0], "blk.1.attn", proof.Nonfinite)
}

func TestNaNThatNoKernelMadeStillFails(t *testing.T) {
	t.Parallel()
	key := synth.Dense()
	key.Plants = []synth.Plant{{Kind: profile.Key, Site: "blk.1.attn", Token: " the", Magnitude: 9.1e4}}
	weight := edited(synth.Dense(), "blk.1.ffn_up.weight", plantNaN)
	for site, spec := range map[string]synth.Spec{"blk.1.attn": key, "blk.1.ffn_up": weight} {
		v := verified(t, verification(workload(t, spec), 8))
		c := proof.Decisive(v.Checks())
		if c.Verdict() != profile.Fail || c.Name != site || c.Site.Worst.Outcome != proof.NoReference {
			t.Errorf("got %+v, want %s", c.Site, site)
		}
	}
}

// Lavapipe's cooperative matrices go wrong only for more than 64 columns that are
// no multiple of 16. Neither the prompt nor the batch is such.
func TestVulkanOnLavapipe(t *testing.T) {
	t.Parallel()
	job := verification(workload(t, synth.Demo().WithType(gguf.F16)), 128)
	job.Devices = nil
	env := testenv.Lavapipe(t)
	s := onlyFailure(t, verified(t, job, env...).Passes[0], "blk.2.ffn_down", proof.Clamped)
	if s.Device != "Vulkan0" {
		t.Errorf("ran on %s", s.Device)
	}
	env = slices.DeleteFunc(env, func(setting string) bool { return strings.Contains(setting, "COOPMAT") })
	c := proof.Decisive(verified(t, job, env...).Checks())
	if c.Name != "blk.0.attn_q" || c.Site.Worst.Outcome < proof.Wrong || c.Site.Worst.Columns != 65 {
		t.Errorf("with cooperative matrices: got %+v", c.Site)
	}
}

// No f32 kernel meets so low a limit, which shows that the softmax is compared.
func TestTheSoftmaxIsChecked(t *testing.T) {
	t.Parallel()
	job := verification(inF32(workload(t, synth.Dense())), 8)
	job.MaxNMSE = 1e-30
	sites := verified(t, job).Passes[0].Sites
	s := sites[slices.Index(names(sites), "blk.1.attn")]
	if s.Op != "SOFT_MAX" || s.Worst.Outcome != proof.Wrong || !s.Worst.NMSE.Within(1e-11) || s.Worst.Position < 1 {
		t.Errorf("got %+v", s)
	}
}
