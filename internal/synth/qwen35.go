package synth

// Hybrid returns a tiny model with three gated delta nets, then attention.
func Hybrid() Spec {
	s := Dense()
	s.Name = "synthetic-hybrid"
	s.Seed = 8
	s.Architecture = Qwen35
	s.Layers = attentionInterval
	s.StateSize = 32
	s.StateHeads = 7
	return s
}

// BenchHybrid returns a model with the shape of Qwen3.5-2B. It is 1.1 GB.
func BenchHybrid() Spec {
	s := Bench06B()
	s.Name = "synthetic-hybrid-2B"
	s.Architecture = Qwen35
	s.Vocabulary = 248320
	s.Layers = 24
	s.Width = 2048
	s.FeedForward = 6144
	s.Heads = 8
	s.KVHeads = 2
	s.HeadSize = 256
	s.StateSize = 128
	s.StateHeads = 16
	return s
}

// attentionInterval is the number of layers that have one with attention.
const attentionInterval = 4

func (l *layout) qwen35() {
	// A quarter of each head is rotated. Its pairs go to three axes of position.
	rotated := l.HeadSize / 4
	third := int32(rotated / 2 / 3)
	l.rope(rotated)
	l.set("rope.dimension_sections", []int32{int32(rotated/2) - 2*third, third, third, 0})
	l.count("full_attention_interval", attentionInterval)
	l.count("ssm.group_count", l.StateHeads)
	l.stateSpace(l.StateHeads*l.StateSize, l.StateHeads)
	for layer, block := range l.blocks() {
		l.norm(block+"attn_norm", l.Width)
		if (layer+1)%attentionInterval == 0 {
			l.attention(block+"attn", "_output", 2*l.allHeads()) // each query has a gate beside it
			l.headNorms(block)
		} else {
			l.deltaNet(block)
		}
		l.norm(block+"post_attention_norm", l.Width)
		l.feedForward(block)
	}
	l.head("output_norm")
}

func (l *layout) deltaNet(block string) {
	inner := l.StateHeads * l.StateSize
	l.matrix(block+"attn_qkv", l.Width, 3*inner)
	l.matrix(block+"attn_gate", l.Width, inner)
	l.convolution(block, 3*inner)
	l.matrix(block+"ssm_beta", l.Width, l.StateHeads)
	l.matrix(block+"ssm_alpha", l.Width, l.StateHeads)
	l.decay(block, l.StateHeads)
	l.norm(block+"ssm_norm", l.StateSize)
	l.matrix(block+"ssm_out", inner, l.Width)
}
