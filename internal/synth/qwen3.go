package synth

import (
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/profile"
)

// Demo returns the model of rangeprof demo. On DemoPrompt one input column
// overflows f16, and all the others fit both plain f16 and a prescale of 2^-6.
func Demo() Spec {
	s := Dense()
	s.Name = "synthetic-demo"
	s.Seed = 4
	s.Architecture = Qwen3
	s.Layers = 4
	s.Plants = []Plant{{Kind: profile.Input, Site: "blk.2.ffn_down", Token: " the", Magnitude: 9.1e4}}
	return s
}

// Bench06B returns a model with the shape of Qwen3-0.6B.
func Bench06B() Spec {
	return Spec{
		Name: "synthetic-0.6B", Seed: 5, Architecture: Qwen3, Type: gguf.Q4_K, RandomBlocks: true,
		Layers: 28, Width: 1024, FeedForward: 3072, Heads: 16, KVHeads: 8, HeadSize: 128,
		Vocabulary: 151936, TrainedContext: 40960, TiedHead: true, ChatTemplate: ChatML,
	}
}

// Bench4B returns a model with the shape of Qwen3-4B.
func Bench4B() Spec {
	s := Bench06B()
	s.Name = "synthetic-4B"
	s.Layers = 36
	s.Width = 2560
	s.FeedForward = 9728
	s.Heads = 32
	return s
}

// Reranker returns a tiny Qwen3 that has a reranker's head beside its logits.
func Reranker() Spec {
	s := Dense()
	s.Name = "synthetic-reranker"
	s.Architecture = Qwen3
	s.Classifier = true
	return s
}

func (l *layout) qwen3() {
	l.decoder(l.headNorms, l.feedForward)
	if l.Classifier {
		l.matrix("cls.output", l.Width, 1)
	}
}

func (l *layout) headNorms(block string) {
	l.norm(block+"attn_q_norm", l.HeadSize)
	l.norm(block+"attn_k_norm", l.HeadSize)
}
