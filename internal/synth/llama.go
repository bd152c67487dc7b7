package synth

import "github.com/rangeprof/rangeprof/internal/gguf"

// Dense returns a tiny Llama with F32 weights.
func Dense() Spec {
	return Spec{
		Name: "synthetic-dense", Seed: 1, Architecture: Llama, Type: gguf.F32,
		Layers: 3, Width: 128, FeedForward: 320, Heads: 4, KVHeads: 2, HeadSize: 64,
		Vocabulary: MinVocabulary, TrainedContext: 8192, ChatTemplate: ChatML,
	}
}

// Ragged returns a tiny Llama whose widths are not multiples of 32, or even 8.
func Ragged() Spec {
	s := Dense()
	s.Name = "synthetic-ragged"
	s.Seed = 3
	s.Layers = 2
	s.Width = 100
	s.FeedForward = 203
	return s
}

func (l *layout) llama() { l.decoder(l.feedForward) }

// decoder lays out Llama's stack. The parts add to each layer what follows its
// attention and its two norms.
func (l *layout) decoder(parts ...func(block string)) {
	l.rope(l.HeadSize)
	for _, block := range l.blocks() {
		l.norm(block+"attn_norm", l.Width)
		l.attention(block+"attn", "_output", l.allHeads())
		l.norm(block+"ffn_norm", l.Width)
		for _, part := range parts {
			part(block)
		}
	}
	l.head("output_norm")
}

// rope says how many channels of each head are rotated.
func (l *layout) rope(channels int) {
	l.set("rope.freq_base", float32(RopeBase))
	l.count("rope.dimension_count", channels)
}

func (l *layout) feedForward(block string) { l.gatedFeedForward(block, "") }
