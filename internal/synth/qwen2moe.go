package synth

import "github.com/rangeprof/rangeprof/internal/gguf"

// SharedExpert returns a model like MoE, with one more expert that every token uses.
func SharedExpert() Spec {
	s := MoE()
	s.Name, s.Seed, s.Architecture, s.Heads, s.KVHeads = "synthetic-shared-expert", 6, Qwen2MoE, 2, 1
	return s
}

func (l *layout) qwen2MoE() {
	l.moeDecoder(func(block string) {
		l.matmulWeight(block+"ffn_gate_inp_shexp.weight", gguf.F32, l.Width) // one row: the shared expert's share
		l.gatedFeedForward(block, "_shexp")
	})
}
