package oracle_test

import (
	"math"
	"slices"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/synth/oracle"
)

func TestLogitsAgreeWithLlamaCpp(t *testing.T) {
	// The first logits of DemoPrompt's last token, as build 9222 saves them with
	// llama-debug --device none --save-logits. That engine keeps attention in f16
	// and rounds the activations of quantized weights, hence the tolerances.
	for _, c := range []struct {
		spec      synth.Spec
		want      []float64
		tolerance float64
	}{
		{synth.Dense(), []float64{0.0766, 0.0372, -0.4967}, 0.003},
		{synth.MoE(), []float64{1.3410, -0.2771, -0.1897}, 0.003},
		{synth.Ragged(), []float64{2.2880, -1.0313, 0.4054}, 0.003},
		{synth.Demo(), []float64{0.7735, 0.5718, -1.5035}, 0.003},
		{synth.Dense().WithType(gguf.Q4_K), []float64{-0.1907, -1.2475, 0.7453}, 0.03},
	} {
		pass, err := oracle.Forward(c.spec, c.spec.Tokenize(synth.DemoPrompt))
		if err != nil {
			t.Fatal(err)
		}
		logits := pass.Products["output"]
		got := logits[len(logits)-1].Output[:len(c.want)]
		if !slices.EqualFunc(got, c.want, func(a, b float64) bool { return math.Abs(a-b) <= c.tolerance }) {
			t.Errorf("%s %s: got %.4f, want %.4f", c.spec.Name, c.spec.Type, got, c.want)
		}
	}
}

func TestEverySiteHasAColumnForEachTokenAndExpert(t *testing.T) {
	s := synth.MoE()
	s.Layers = 1
	pass, err := oracle.Forward(s, []int32{1, 300, 301})
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"blk.0.attn_q", "blk.0.attn_k", "blk.0.attn_v", "blk.0.attn_output", "blk.0.ffn_gate_inp",
		"blk.0.ffn_gate_exps", "blk.0.ffn_up_exps", "blk.0.ffn_down_exps", "output",
	}
	var counts []int
	for _, site := range pass.Sites {
		counts = append(counts, len(pass.Products[site]))
	}
	if !slices.Equal(pass.Sites, want) || !slices.Equal(counts, []int{3, 3, 3, 3, 3, 6, 6, 6, 3}) {
		t.Errorf("got the sites %q with %d columns", pass.Sites, counts)
	}
}

func TestATokenOutsideTheVocabularyIsRefused(t *testing.T) {
	if _, err := oracle.Forward(synth.Dense(), []int32{synth.MinVocabulary}); err == nil {
		t.Error("no error")
	}
}

func TestAnArchitectureThatItCannotRunIsRefused(t *testing.T) {
	if _, err := oracle.Forward(synth.Recurrent(), []int32{synth.BOS}); err == nil {
		t.Error("no error")
	}
}
