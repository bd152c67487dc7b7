//go:build cgo

package run

import (
	"math"
	"slices"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

// judgedByNodes is a comparison that no divergence fails by itself.
func judgedByNodes(a, b Workload) Comparison {
	job := comparison(a, b)
	job.JumpDecides = true
	job.MaxKL = 100
	return job
}

func nodeNamed(t *testing.T, c *proof.Comparison, name string) proof.NodeError {
	t.Helper()
	if c.Nodes == nil {
		t.Fatalf("no node was measured, at a mean KL of %g", c.Logits.MeanKL)
	}
	i := slices.IndexFunc(c.Nodes.Nodes, func(n proof.NodeError) bool { return n.Node == name })
	if i < 0 {
		t.Fatalf("%s is not among %+v", name, c.Nodes)
	}
	return c.Nodes.Nodes[i]
}

func wantJump(t *testing.T, c *proof.Comparison, name string) proof.NodeError {
	t.Helper()
	n := nodeNamed(t, c, name)
	if first := c.Nodes.FirstJump(); first == nil || *first != n || proof.Decisive(c.Checks()).Problem != proof.Jumped {
		t.Errorf("the first jump is %+v, want %+v", first, n)
	}
	return n
}

func TestTheErrorByNodeIsTheOracles(t *testing.T) {
	t.Parallel()
	a := synth.Dense()
	b := a.Edited("blk.1.ffn_up.weight", slices.Reverse)
	job := judgedByNodes(inF32(workload(t, a)), inF32(workload(t, b)))
	c := compared(t, job, likeLarge+"=1") // so that a result takes several parts
	wantJump(t, c, "blk.1.ffn_up")
	base, other := truthOf(t, a), truthOf(t, b)
	for _, site := range []string{"blk.1.ffn_up", "blk.1.ffn_down", "blk.2.attn_v", "output"} {
		var noise, signal, nmse []float64
		for i, want := range base.Products[site] {
			noise = append(noise, 0)
			signal = append(signal, 0)
			for row, v := range other.Products[site][i].Output {
				noise[i] += (v - want.Output[row]) * (v - want.Output[row])
				signal[i] += want.Output[row] * want.Output[row]
			}
		}
		typical := 1.0
		for _, s := range signal {
			typical *= math.Pow(s, 1/float64(len(signal)))
		}
		for i := range noise {
			nmse = append(nmse, noise[i]/max(signal[i], typical))
		}
		got := nodeNamed(t, c, site)
		wantNear(t, site, got.NMSE, slices.Max(nmse), 1e-3)
		isCause := site == "blk.1.ffn_up"
		if isCause && int(got.Position) != slices.Index(nmse, slices.Max(nmse)) || !isCause && !got.Own.Within(1e-10) {
			t.Errorf("got %+v", got)
		}
	}
}

func TestRoundingIsNoJump(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]synth.Spec{
		"dense": synth.Dense(), "experts": synth.MoE(), "hybrid": synth.Hybrid(), "encoder": synth.EncoderDecoder(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := workload(t, spec.WithType(gguf.Q8_0))
			b := workload(t, spec.WithType(gguf.Q4_0))
			a.Generate, b.Generate = 2, 2
			a.Flash, b.Flash = "on", "off"
			if name == "dense" {
				a.CacheK, a.CacheV = "q8_0", "q8_0" // which rotates Q, K and V
			}
			c := compared(t, judgedByNodes(a, b))
			wantVerdict(t, c.Checks(), profile.Pass)
			if !c.NeedsNodes() || c.Nodes.Unmatched > 0 {
				t.Fatalf("got %+v", c.Nodes)
			}
			// Another expert, or attention in another layout, would give about 2.
			for _, n := range c.Nodes.Nodes {
				if !n.Own.Within(0.1) || n.Layer == 0 && !n.NMSE.Within(0.5) {
					t.Errorf("got %+v", n)
				}
			}
		})
	}
}

func TestAnotherRouterIsAJump(t *testing.T) {
	t.Parallel()
	b := synth.MoE().Edited("blk.1.ffn_gate_inp.weight", slices.Reverse)
	wantJump(t, compared(t, judgedByNodes(workload(t, synth.MoE()), workload(t, b))), "blk.1.routing")
}

func TestAJumpIsFoundInAnEncoder(t *testing.T) {
	t.Parallel()
	spec := synth.EncoderDecoder()
	job := judgedByNodes(workload(t, spec), workload(t, spec.Edited("enc.blk.1.ffn_down.weight", slices.Reverse)))
	job.A.Generate, job.B.Generate = 2, 2
	wantJump(t, compared(t, job), "enc.blk.1.ffn_down")
}

// Every chunk differs by rounding. Only the last batch of the last has the token that B gets wrong.
func TestAJumpIsFoundAtOneTokenOfALaterChunk(t *testing.T) {
	t.Parallel()
	spec := synth.Dense()
	const text = "one column is all it takes to turn an answer into noise?"
	tokens := spec.Tokenize(text)
	last := len(tokens) - 1
	b := spec.WithType(gguf.Q8_0).Edited("token_embd.weight", func(w []float32) {
		clear(w[int(tokens[last])*spec.Width:][:spec.Width/4])
	})
	job := judgedByNodes(workload(t, spec), workload(t, b))
	job.A.Prompts = []prompt.Prompt{{Text: synth.DemoPrompt}, {Text: text}}
	job.B.Prompts = job.A.Prompts
	job.A.Ubatch = 8
	n := wantJump(t, compared(t, job), "token_embd")
	if n.Place != (measure.Place{Prompt: 1, Position: int32(last)}) {
		t.Errorf("got %+v", n)
	}
}

func TestPowersOfTwoThatCancelAreNoError(t *testing.T) {
	t.Parallel()
	mend := func(s synth.Spec) synth.Spec {
		return s.Scaled("blk.1.ffn_up.weight", 0x1p-4).Scaled("blk.1.ffn_down.weight", 0x1p4)
	}
	a := workload(t, synth.Dense())
	c := compared(t, judgedByNodes(a, workload(t, mend(synth.Dense().WithType(gguf.F16)))))
	wantVerdict(t, c.Checks(), profile.Pass)
	if c.Identical() || c.Nodes != nil {
		t.Errorf("logits that agree were replayed: %+v", c.Nodes)
	}
	c = compared(t, judgedByNodes(a, workload(t, mend(synth.Dense().WithType(gguf.Q4_0)))))
	wantVerdict(t, c.Checks(), profile.Pass)
	if n := nodeNamed(t, c, "blk.1.ffn_up"); !n.NMSE.Within(0.2) {
		t.Errorf("got %+v", n)
	}
}

// Vulkan runs the nodes in another order, and the replay must leave its overflow as it is.
func TestAnOverflowOnAGPUIsNamed(t *testing.T) {
	t.Parallel()
	cpu := workload(t, synth.Demo())
	gpu := cpu
	gpu.Devices = nil
	c := compared(t, judgedByNodes(cpu, gpu), testenv.GPU(t)...)
	wantVerdict(t, c.Checks(), profile.Fail)
	n := c.Nodes.FirstJump()
	if n == nil || n.Node != "blk.2.ffn_down" || n.Position != plantedAt || n.Devices != [2]string{"CPU", "Vulkan0"} {
		t.Errorf("got %+v", n)
	}
}

func TestAReplayThatLosesTheDivergenceCannotPass(t *testing.T) {
	t.Parallel()
	job := judgedByNodes(workload(t, synth.MoE()), workload(t, synth.MoE().WithType(gguf.Q4_0)))
	c := compared(t, job, likeFused+"=1")
	if proof.Decisive(c.Checks()).Problem != proof.NodesUnseen {
		t.Errorf("got %+v", c.Nodes)
	}
}
