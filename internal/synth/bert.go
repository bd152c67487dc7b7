package synth

import "github.com/rangeprof/rangeprof/internal/gguf"

// Encoder returns a tiny BERT, which has no head and no cache.
func Encoder() Spec {
	s := Dense()
	s.Name = "synthetic-encoder"
	s.Seed = 9
	s.Architecture = BERT
	s.ChatTemplate = ""
	s.Layers = 2
	s.Heads = 2
	s.KVHeads = 2
	s.TrainedContext = 512
	return s
}

func (l *layout) layerNorm(site string) {
	l.norm(site, l.Width)
	l.bias(site, l.Width)
}

func (l *layout) bert() {
	const tokenTypes = 2 // the first sentence and the second
	l.settings = append(l.settings, gguf.Entry{Key: "tokenizer.ggml.token_type_count", Value: uint32(tokenTypes)})
	l.set("attention.layer_norm_epsilon", float32(NormEpsilon))
	l.set("attention.causal", false)
	l.nearMean(0, "token_types.weight", l.Width, tokenTypes)
	l.nearMean(0, "position_embd.weight", l.Width, l.TrainedContext)
	l.layerNorm("token_embd_norm")
	for _, block := range l.blocks() {
		l.attention(block+"attn", "_output", l.allHeads())
		for _, role := range []string{"attn_q", "attn_output", "ffn_down"} {
			l.bias(block+role, l.Width)
		}
		l.bias(block+"attn_k", l.KVHeads*l.HeadSize)
		l.bias(block+"attn_v", l.KVHeads*l.HeadSize)
		l.layerNorm(block + "attn_output_norm")
		l.matrix(block+"ffn_up", l.Width, l.FeedForward)
		l.bias(block+"ffn_up", l.FeedForward)
		l.matrix(block+"ffn_down", l.FeedForward, l.Width)
		l.layerNorm(block + "layer_output_norm")
	}
	if l.Classifier {
		l.matrix("cls", l.Width, l.Width)
		l.bias("cls", l.Width)
		l.matrix("cls.output", l.Width, 1)
		l.bias("cls.output", 1)
	}
}
