package synth

import "math"

// DecoderStart is the token that the decoder of a T5 begins with.
const DecoderStart int32 = 0

// EncoderDecoder returns a tiny T5, with Layers in each of its two stacks.
func EncoderDecoder() Spec {
	s := Encoder()
	s.Name = "synthetic-encoder-decoder"
	s.Seed = 10
	s.Architecture = T5
	return s
}

func (l *layout) t5() {
	const buckets = 32 // of the distance between two tokens, as in every published T5
	l.count("attention.relative_buckets_count", buckets)
	l.count("decoder_start_token_id", int(DecoderStart))
	for _, stack := range []string{"enc.", "dec."} {
		l.nearMean(0, stack+"blk.0.attn_rel_b.weight", l.Heads, buckets)
		for _, block := range l.blocks() {
			l.t5Attention(stack + block + "attn")
			if stack == "dec." {
				l.t5Attention(stack + block + "cross_attn")
			}
			l.norm(stack+block+"ffn_norm", l.Width)
			l.feedForward(stack + block)
		}
	}
	l.norm("enc.output_norm", l.Width)
	l.head("dec.output_norm")
}

func (l *layout) t5Attention(site string) {
	l.norm(site+"_norm", l.Width)
	query := len(l.tensors)
	l.attention(site, "_o", l.allHeads())
	// T5 does not scale its scores, and starts with smaller queries instead.
	l.tensors[query].deviation /= math.Sqrt(float64(l.HeadSize))
}
