//go:build cgo

package run

import (
	"bytes"
	"context"
	"errors"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/synth/oracle"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/internal/testenv/perplexity"
	"github.com/rangeprof/rangeprof/profile"
)

// comparison gives B a setting that OpenMP reads and that changes no result, so that
// a workload can be compared with itself.
func comparison(a, b Workload) Comparison {
	return Comparison{A: a, B: b, BEnv: []string{"OMP_DYNAMIC=false"}, MaxKL: proof.DefaultKL}
}

func compared(t *testing.T, job Comparison, env ...string) *proof.Comparison {
	t.Helper()
	c, err := Compare(t.Context(), job, withEnv(env...))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestABuildIsIdenticalToItself(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]synth.Spec{
		"experts": synth.MoE(), "recurrent": synth.Recurrent(), "encoder-decoder": synth.EncoderDecoder(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := workload(t, spec)
			w.Generate = 3
			job := comparison(w, w)
			job.Exact = true
			c := compared(t, job)
			wantVerdict(t, c.Checks(), profile.Pass)
			positions := int64(len(spec.Tokenize(synth.DemoPrompt)) + 3)
			if spec.Architecture == synth.T5 {
				positions = 3
			}
			if !c.Identical() || !c.SameText() || c.Logits.Positions != positions || c.Greedy.Tokens != 3 ||
				c.Logits.MaxKL != 0 || c.Trace != nil || c.A.Prompt.Seconds <= 0 || c.B.Generated.Seconds <= 0 {
				t.Errorf("got %+v", c)
			}
		})
	}
}

func TestAnotherWeightIsMeasuredAndFound(t *testing.T) {
	t.Parallel()
	a := synth.Dense()
	b := edited(synth.Dense(), "blk.1.ffn_up.weight", slices.Reverse)
	job := comparison(inF32(workload(t, a)), inF32(workload(t, b)))
	job.A.Ubatch = 16
	c := compared(t, job, likeLarge+"=1")
	wantVerdict(t, c.Checks(), profile.Fail)
	base, other := truthOf(t, a), truthOf(t, b)
	wantNear(t, "the mean KL divergence", c.Logits.MeanKL, base.meanKL(other), 1e-4)
	wantNear(t, "the perplexity ratio", c.Logits.Ratio, other.perplexity()/base.perplexity(), 1e-5)
	if c.Identical() || c.Trace.Node != "blk.1.ffn_up" || c.Trace.Unmatched != 0 {
		t.Errorf("got %+v", c.Trace)
	}
}

func TestGreedyTextDiverges(t *testing.T) {
	t.Parallel()
	job := comparison(workload(t, synth.Dense()), workload(t, edited(synth.Dense(), "output.weight", slices.Reverse)))
	job.A.Generate, job.B.Generate = 4, 4
	c := compared(t, job)
	g := c.Greedy
	if c.SameText() || int(g.Split.Position) != len(synth.Dense().Tokenize(synth.DemoPrompt)) ||
		g.A == g.B || c.Trace.Node != "output" {
		t.Errorf("got %+v and %+v", g, c.Trace)
	}
}

// B is A with no weights for one token, so the texts diverge where the oracle has A pick that token.
func TestGreedyTextKeepsWhatBothGenerated(t *testing.T) {
	t.Parallel()
	spec := synth.Dense()
	tokens := spec.Tokenize(synth.DemoPrompt)
	var got [2]proof.Greedy
	for i := range got {
		pass, err := oracle.Forward(spec, tokens)
		if err != nil {
			t.Fatal(err)
		}
		head := pass.Products["output"][len(tokens)-1]
		top := slices.Index(head.Output, slices.Max(head.Output))
		tokens = append(tokens, int32(top))
		b := edited(spec, "output.weight", func(w []float32) { clear(w[top*len(head.Input):][:len(head.Input)]) })
		job := comparison(workload(t, spec), workload(t, b))
		job.A.Generate, job.B.Generate = 4, 4
		got[i] = compared(t, job).Greedy
	}
	if got[0].Common != "" || got[0].A == "" || got[1].Tokens != 2 || got[1].Common != got[0].A {
		t.Errorf("got %+v", got)
	}
}

func TestAnotherBuildSettingAndDevice(t *testing.T) {
	t.Parallel()
	w := workload(t, synth.Dense().WithType(gguf.F16))
	old, gpu := w, w
	old.Engine = llama.EngineOf(testenv.Engine(t, testenv.Old))
	gpu.Devices = nil

	old.Flash = "off" // which makes its graph another, too
	job := comparison(w, old)
	job.Exact = true
	c := compared(t, job)
	if proof.Decisive(c.Checks()).Problem != proof.Differs || c.Trace.Layer != 0 || c.Trace.Node == "" {
		t.Errorf("another build: got %+v and %+v", c.Logits, c.Trace)
	}
	c = compared(t, comparison(w, gpu), testenv.GPU(t)...)
	wantVerdict(t, c.Checks(), profile.Pass)
	if c.Trace.Devices != [2]string{"CPU", "Vulkan0"} {
		t.Errorf("another device: got %+v", c.Trace)
	}
	job = comparison(gpu, gpu)
	job.BEnv = []string{"GGML_VK_VISIBLE_DEVICES="}
	if c := compared(t, job, testenv.GPU(t)...); c.Identical() || len(c.B.Engine.Devices) != 1 {
		t.Errorf("another setting: B has %v", c.B.Engine.Devices)
	}
}

func TestTheSameNaNOnBothSidesFails(t *testing.T) {
	t.Parallel()
	w := workload(t, edited(synth.Dense(), "output.weight", plantNaN))
	w.Generate = 2
	c := compared(t, comparison(w, w))
	if proof.Decisive(c.Checks()).Problem != proof.NonfiniteLogits || c.SameText() {
		t.Errorf("got %+v", c)
	}
}

func TestAgreesWithLlamaPerplexity(t *testing.T) {
	t.Parallel()
	spec := synth.Dense().WithType(gguf.Q4_K)
	other := workload(t, spec)
	spec.Type = gguf.F16
	job := comparison(workload(t, spec), other)
	const context = 128
	job.SecondHalf = true
	job.A.Context = context
	job.B.Context = context
	job.A.Prompts[0].Text = strings.Repeat(synth.DemoPrompt+" And so ", 7) + "on."
	job.B.Prompts = job.A.Prompts
	c := compared(t, job)
	chunks := len(spec.Tokenize(job.A.Prompts[0].Text)) / context
	if c.Logits.Positions != int64(chunks*(context/2-1)) {
		t.Errorf("scored %d positions of %d chunks", c.Logits.Positions, chunks)
	}
	perplexity.Measure(t, job.A.Model, job.B.Model, job.A.Prompts[0].Text, context).Agrees(t, c.Logits, 0.1)
}

func TestWhatCannotBeComparedIsRefused(t *testing.T) {
	t.Parallel()
	larger := synth.Dense()
	larger.Vocabulary += 32
	for want, alter := range map[string]func(*Comparison){
		"A: its vocabulary has":     func(c *Comparison) { c.B = workload(t, larger) },
		"B: --device Nowhere0":      func(c *Comparison) { c.B.Devices = []string{"Nowhere0"} },
		"A: --device Nowhere0":      func(c *Comparison) { c.A.Devices = []string{"Nowhere0"} },
		"is an encoder":             func(c *Comparison) { c.A = workload(t, synth.Encoder()) },
		"scores whole chunks":       func(c *Comparison) { c.SecondHalf = true },
		"its tokens for the prompt": func(c *Comparison) { c.B.Prompts[0].Text += " more" },
	} {
		job := comparison(workload(t, synth.Dense()), workload(t, synth.Dense()))
		alter(&job)
		_, err := Compare(t.Context(), job, Options{})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAnotherVocabularyOfTheSameSizeIsRefused(t *testing.T) {
	t.Parallel()
	job := comparison(workload(t, synth.Dense()), workload(t, synth.Dense()))
	job.A.Prompts[0].Text, job.B.Prompts[0].Text = "one", "one"
	file, err := os.ReadFile(job.B.Model)
	if err == nil {
		err = os.WriteFile(job.B.Model, bytes.Replace(file, []byte("▁the"), []byte("▁thx"), 1), 0o666)
	}
	if err == nil {
		_, err = Compare(t.Context(), job, Options{})
	}
	if err == nil || !strings.Contains(err.Error(), `is " the" and B's is " thx"`) {
		t.Errorf("got %v", err)
	}
}

func TestTheFirstNodeIsFoundInAnyLayer(t *testing.T) {
	t.Parallel()
	for _, site := range []string{"blk.0.attn_v", "blk.0.ffn_down", "blk.1.attn_v"} {
		other := edited(synth.Dense(), site+".weight", slices.Reverse)
		c := compared(t, comparison(workload(t, synth.Dense()), workload(t, other)))
		if c.Trace.Node != site || c.Trace.Tokens != 1 {
			t.Errorf("got %+v, want %s", c.Trace, site)
		}
	}
}

func TestAnInterruptedRunDoesNotPass(t *testing.T) {
	t.Parallel()
	w := workload(t, synth.Dense())
	w.Prompts[0].Text = strings.Repeat(synth.DemoPrompt, 2000)
	w.Context = 16
	ctx, interrupt := context.WithCancel(t.Context())
	c, err := Compare(ctx, comparison(w, w), Options{Progress: func(int64, int64) { interrupt() }})
	if !errors.Is(err, child.ErrInterrupted) || !c.Identical() || math.IsNaN(float64(c.Logits.MeanKL)) {
		t.Fatalf("got %+v, %v", c, err)
	}
	wantVerdict(t, c.Checks(), profile.Unjudged)
}

func TestNodesArePairedByKey(t *testing.T) {
	node := func(key string, hash uint64) hook.Digest { return hook.Digest{Key: key, Label: key, Hash: hash} }
	a := []hook.Digest{
		node("twin", 1), node("twin", 2), node("only A", 3), node("fused", 4), node("fused", 5),
		node("first", 6), node("later", 7),
	}
	b := []hook.Digest{
		node("only B", 0), node("twin", 2), node("twin", 1), node("fused", 5), node("later", 9), node("first", 8),
	}
	if got := firstDifference(a, b); got.Node != "first" || got.Same != 3 || got.Unmatched != 2 {
		t.Errorf("got %+v", got)
	}
}
