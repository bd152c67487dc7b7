package synth_test

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/synth/oracle"
)

var weightTypes = []gguf.Type{gguf.F32, gguf.F16, gguf.BF16, gguf.Q8_0, gguf.Q4_0, gguf.Q4_1, gguf.Q4_K}

func forward(t *testing.T, s synth.Spec, prompt string) *oracle.Pass {
	t.Helper()
	pass, err := oracle.Forward(s, s.Tokenize(prompt))
	if err != nil {
		t.Fatal(err)
	}
	return pass
}

func weights(t *testing.T, s synth.Spec) map[string]synth.Weight {
	t.Helper()
	w, err := s.Weights()
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func TestTheFilesHoldTheWeightsThatTheOracleUses(t *testing.T) {
	split := synth.MoE().WithType(gguf.Q8_0)
	split.Shards = 3
	for _, s := range []synth.Spec{synth.Ragged(), synth.Demo(), split} {
		dir := t.TempDir()
		path := filepath.Join(dir, "m.gguf")
		if err := s.Write(path); err != nil {
			t.Fatal(err)
		}
		left, _ := os.ReadDir(dir)
		if len(left) != max(s.Shards, 1) {
			t.Errorf("%s: the folder holds %v", s.Name, left)
		}
		m, err := gguf.Open(s.Files(path)[0])
		if err != nil {
			t.Fatal(err)
		}
		want := weights(t, s)
		marked, _ := m.Bool(synth.MarkerKey)
		if !marked || m.Name != s.Name || m.Layers != s.Layers || m.Quantization != strings.ToUpper(s.Type.String()) ||
			!slices.Equal(m.Files, s.Files(path)) || len(m.Tensors) != len(want) {
			t.Errorf("%s reads back as %+v", s.Name, m)
		}
		for _, tensor := range m.Tensors {
			got := make([]byte, tensor.Size)
			if err := m.ReadTensorAt(tensor.Name, got, 0); err != nil || !bytes.Equal(got, want[tensor.Name].Data) {
				t.Errorf("%s: %s differs (error %v)", s.Name, tensor.Name, err)
			}
		}
	}
}

func TestTheSeedChangesTheWeights(t *testing.T) {
	other := synth.Dense()
	other.Seed++
	if bytes.Equal(weights(t, synth.Dense())["output.weight"].Data, weights(t, other)["output.weight"].Data) {
		t.Error("two seeds give the same head")
	}
}

func TestEachTypeRoundsAsItsBitsAllow(t *testing.T) {
	// A step of s costs an NMSE of s²/12, and 32 normal values span about 4.2.
	limits := map[gguf.Type]float64{
		gguf.F16: 1e-7, gguf.BF16: 5e-6, gguf.Q8_0: 4e-5, gguf.Q4_0: 1e-2, gguf.Q4_1: 1e-2, gguf.Q4_K: 1e-2,
	}
	s := synth.Dense().WithType(gguf.Q4_K)
	exact := oracle.Dequantize(gguf.F32, weights(t, s.WithType(gguf.F32))["output.weight"].Data)
	for weightType, limit := range limits {
		var noise, signal float64
		for i, got := range oracle.Dequantize(weightType, weights(t, s.WithType(weightType))["output.weight"].Data) {
			noise += (got - exact[i]) * (got - exact[i])
			signal += exact[i] * exact[i]
		}
		nmse := noise / signal
		if !(nmse > limit/10 && nmse < limit) {
			t.Errorf("%s has an NMSE of %g, want just under %g", weightType, nmse, limit)
		}
	}
}

func TestActivationsAreOrdinary(t *testing.T) {
	bench := synth.Bench4B()
	bench.Layers = 4
	bench.Width = 256
	bench.FeedForward = 512
	bench.Heads = 2
	bench.KVHeads = 1
	bench.Vocabulary = synth.MinVocabulary
	experts := bench
	experts.Architecture = synth.Qwen3MoE
	experts.Layers = 1
	experts.Experts = 4
	experts.ExpertsUsed = 2
	for _, s := range []synth.Spec{
		synth.Dense(), synth.MoE(), synth.Ragged(), synth.SharedExpert(), synth.Adapted(), bench, experts,
	} {
		pass := forward(t, s, synth.DemoPrompt)
		for _, site := range pass.Sites {
			for _, c := range pass.Products[site] {
				in := oracle.MaxAbs(c.Input)
				out := oracle.MaxAbs(c.Output)
				if !(in > 0.1 && in < 100 && out < 100) {
					t.Fatalf("%s: %s takes %g and gives %g at position %d", s.Name, site, in, out, c.Position)
				}
			}
		}
	}
}

func TestRoutingHasClearMarginsAndUsesEveryExpert(t *testing.T) {
	for _, weightType := range []gguf.Type{gguf.F32, gguf.Q4_0, gguf.Q4_K} {
		s := synth.MoE().WithType(weightType)
		pass := forward(t, s, synth.DemoPrompt)
		for _, block := range []string{"blk.0.", "blk.1."} {
			for _, c := range pass.Products[block+"ffn_gate_inp"] {
				logits := slices.Sorted(slices.Values(c.Output))
				slices.Reverse(logits)
				margin := min(logits[0]-logits[1], logits[1]-logits[2])
				if !(margin > 0.1) {
					t.Errorf("%s, %s: position %d has the logits %.3f", weightType, block, c.Position, logits)
				}
			}
			used := map[int]bool{}
			for _, c := range pass.Products[block+"ffn_down_exps"] {
				used[c.Expert] = true
			}
			if len(used) != s.Experts {
				t.Errorf("%s, %s: only experts %v are used", weightType, block, used)
			}
		}
	}
}

func TestAnEditReachesTheActivations(t *testing.T) {
	s := synth.Dense().WithValue("blk.1.ffn_up.weight", 0, math.NaN())
	matmuls := forward(t, s, "").Products
	before := oracle.MaxAbs(matmuls["blk.1.ffn_up"][0].Input)
	after := oracle.MaxAbs(matmuls["blk.1.ffn_down"][0].Input)
	if math.IsNaN(before) || !math.IsNaN(after) {
		t.Errorf("the peaks before and after a NaN weight are %g and %g", before, after)
	}
}

func TestTokenize(t *testing.T) {
	// The ids are those that llama-tokenize --ids prints for these models.
	for text, want := range map[string][]int32{
		"":                               {1},
		" the cat":                       {1, 327, 393},
		"the  then\tthere":               {1, 121, 109, 106, 261, 327, 115, 14, 121, 109, 106, 119, 106},
		"é日本 🙂\r\n":                      {1, 200, 174, 235, 156, 170, 235, 161, 177, 261, 245, 164, 158, 135, 18, 15},
		"<|im_start|> hello</s><s":       {1, 3, 408, 2, 65, 120},
		"a▁dog <0x41>":                   {1, 102, 394, 261, 65, 53, 125, 57, 54, 67},
		" <unk>  <|im_end|> activations": {1, 261, 0, 261, 261, 4, 290, 120},
	} {
		got := synth.Dense().Tokenize(text)
		if !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}
