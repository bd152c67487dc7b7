package synth

import (
	"math"

	"github.com/rangeprof/rangeprof/profile"
)

// attention plants in the first head, or in all that share the first KV head.
func (p planter) attention() error {
	p.reserveSlowPair()
	switch p.Kind {
	case profile.Query:
		p.setSlowChannel("attn_q", 0, p.Magnitude)
	case profile.Key:
		p.setSlowChannel("attn_k", 0, p.Magnitude)
	case profile.Score:
		p.setSlowChannel("attn_q", 0, math.Sqrt(p.Magnitude))
		p.setSlowChannel("attn_k", 0, math.Sqrt(p.Magnitude))
	case profile.Value:
		p.role = "attn_output"
		return p.setInputInRange(1, p.Magnitude)
	case profile.ValueSum:
		p.role = "attn_output"
		return p.setInputInRange(1, p.Magnitude/float64(max(p.Repeats, 1)))
	default:
		return errUnplantable
	}
	return nil
}

// slowChannel is the channel of a head that RoPE rotates least: by 1.5e-6 radians
// a position in a head of 64. What is put there keeps its magnitude.
func (p planter) slowChannel() int { return p.HeadSize - 1 }

// reserveSlowPair empties the slow channel, and the one that RoPE mixes it
// with, in every head of Q and K.
func (p planter) reserveSlowPair() {
	partner := p.slowChannel() - p.HeadSize/2
	if p.Architecture == Llama {
		partner = p.slowChannel() - 1
	}
	for _, m := range []matrix{p.weight(p.layer, "attn_q"), p.weight(p.layer, "attn_k")} {
		for head := 0; head < len(m.values)/m.width; head += p.HeadSize {
			clear(m.row(head + p.slowChannel()))
			clear(m.row(head + partner))
		}
	}
}

// setSlowChannel puts value into the slow channel of one head of the token's Q or K.
func (p planter) setSlowChannel(role string, head int, value float64) {
	if p.Architecture != Llama {
		// The head's norm turns a channel that far exceeds the rest into the root of
		// the head size, so the value has to come from the norm's weight.
		p.weight(p.layer, role+"_norm").values[p.slowChannel()] = float32(value / math.Sqrt(float64(p.HeadSize)))
		value = flagValue
	}
	p.setResult(p.weight(p.layer, role), head*p.HeadSize+p.slowChannel(), value)
}

// setAttnOutputInput puts value into the token's V. In the heads that read it, the token
// attends to its own occurrences, all alike, and no other token attends to them.
func (p planter) setAttnOutputInput(count int, value float64) (channels []int) {
	// Its square is a score beside which scores near 0 get no weight in a softmax.
	const match = 64
	p.reserveSlowPair()
	p.setSlowChannel("attn_k", 0, match)
	q := p.weight(p.layer, "attn_q")
	for head := range p.Heads / p.KVHeads {
		clear(q.values[head*p.HeadSize*q.width:][:p.HeadSize*q.width])
		p.setSlowChannel("attn_q", head, match)
		slow := q.row(head*p.HeadSize + p.slowChannel())
		slow[unplantedChannel] = -2 * slow[p.flag]
		for i := range count {
			channels = append(channels, head*p.HeadSize+i)
		}
	}
	for i := range count {
		p.setResult(p.weight(p.layer, "attn_v"), i, value)
	}
	return channels
}
