package synth

import "github.com/rangeprof/rangeprof/internal/gguf"

// MoE returns a tiny mixture of experts. A token's experts in a layer depend on
// that token alone, by a margin that no rounding closes.
func MoE() Spec {
	s := Dense()
	s.Name = "synthetic-moe"
	s.Seed = 2
	s.Architecture = Qwen3MoE
	s.Layers = 2
	s.FeedForward = 96
	s.Experts = 8
	s.ExpertsUsed = 2
	return s
}

// SharedExpert returns a model like MoE, with one more expert that every token uses.
func SharedExpert() Spec {
	s := MoE()
	s.Name = "synthetic-shared-expert"
	s.Seed = 6
	s.Architecture = Qwen2MoE
	s.Heads = 2
	s.KVHeads = 1
	return s
}

// Bench30B returns a model with the shape of Qwen3-30B-A3B. It is 17 GB.
func Bench30B() Spec {
	s := Bench06B()
	s.Name = "synthetic-30B-A3B"
	s.Architecture = Qwen3MoE
	s.TiedHead = false
	s.Layers = 48
	s.Width = 2048
	s.FeedForward = 768
	s.Heads = 32
	s.KVHeads = 4
	s.Experts = 128
	s.ExpertsUsed = 8
	return s
}

// BenchMoE returns Bench30B with four of its layers. It is 1.8 GB.
func BenchMoE() Spec {
	s := Bench30B()
	s.Name = "synthetic-128-experts"
	s.Layers = 4
	return s
}

func (l *layout) qwen3MoE() { l.moeDecoder(l.headNorms) }

func (l *layout) qwen2MoE() {
	l.moeDecoder(func(block string) {
		l.matmulWeight(block+"ffn_gate_inp_shexp.weight", gguf.F32, l.Width) // one row: the shared expert's share
		l.gatedFeedForward(block, "_shexp")
	})
}

// moeDecoder lays out a decoder with experts, and the given part, in each layer.
func (l *layout) moeDecoder(part func(block string)) {
	l.count("expert_count", l.Experts)
	l.count("expert_used_count", l.ExpertsUsed)
	l.count("expert_feed_forward_length", l.FeedForward)
	l.decoder(part, func(block string) {
		l.matmulWeight(block+"ffn_gate_inp.weight", gguf.F32, l.Width, l.Experts)
		l.gatedFeedForward(block, "_exps", l.Experts)
	})
}
