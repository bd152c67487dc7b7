package synth

import "github.com/rangeprof/rangeprof/internal/gguf"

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

func (l *layout) qwen2MoE() {
	l.moeDecoder(func(block string) {
		l.matmulWeight(block+"ffn_gate_inp_shexp.weight", gguf.F32, l.Width) // one row: the shared expert's share
		l.gatedFeedForward(block, "_shexp")
	})
}
