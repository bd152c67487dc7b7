package synth

import (
	"math"

	"github.com/rangeprof/rangeprof/profile"
)

// Edited returns s with one more change to the values of a tensor, given by its full name.
func (s Spec) Edited(tensor string, edit func(values []float32)) Spec {
	earlier := s.Edit
	s.Edit = func(name string, values []float32) {
		if earlier != nil {
			earlier(name, values)
		}
		if name == tensor {
			edit(values)
		}
	}
	return s
}

// Scaled returns s with every value of a tensor multiplied by a factor.
func (s Spec) Scaled(tensor string, factor float64) Spec {
	return s.Edited(tensor, func(values []float32) {
		for i := range values {
			values[i] *= float32(factor)
		}
	})
}

// WithValue returns s with one value of a tensor replaced.
func (s Spec) WithValue(tensor string, at int, value float64) Spec {
	return s.Edited(tensor, func(values []float32) { values[at] = float32(value) })
}

// RunningSumRow is the row that WithRunningSum changes.
const RunningSumRow = controlChannels

// WithRunningSum returns s with a row of one layer's ffn_down whose terms, for one
// token, add up to peak and then back to nothing. It takes the place of s's plants.
func (s Spec) WithRunningSum(layer int, token string, peak float64) Spec {
	const input = 1000 // of each of the first sumBlock neurons
	site := blockName(layer) + "ffn_down"
	if s.Experts > 0 {
		site += "_exps"
	}
	s.Plants = []Plant{{Kind: profile.BlockSum, Site: site, Token: token, Magnitude: sumBlock * input}}
	return s.Edited(site+".weight", func(values []float32) {
		weight := float32(peak / input / (sumBlock / 2))
		row := values[RunningSumRow*s.FeedForward:]
		for i := range sumBlock / 2 {
			row[i] = weight
			row[i+sumBlock/2] = -weight
		}
	})
}

// WithHeavyWeight returns s with one weight of a layer's ffn_up set to value. It
// multiplies a tiny input, so every activation stays ordinary.
func (s Spec) WithHeavyWeight(layer int, value float64) Spec {
	const row, channel = 3, 40
	s = s.WithValue(blockName(layer)+"ffn_norm.weight", channel, 2/value)
	return s.WithValue(blockName(layer)+"ffn_up.weight", row*s.Width+channel, value)
}

// WithHiddenKey returns s, a Llama, with an element of value in the first key of
// one token in one layer. Every query multiplies it by a small negative number, so
// where f16 makes it inf the token drops out of attention with no NaN. It takes the
// place of s's plants.
func (s Spec) WithHiddenKey(layer int, token string, value float64) Spec {
	s.Plants = []Plant{{Kind: profile.Key, Site: blockName(layer) + "attn", Token: token, Magnitude: value}}
	return s.Edited(blockName(layer)+"attn_q.weight", func(values []float32) {
		for head := range s.Heads {
			slow := values[((head+1)*s.HeadSize-1)*s.Width:]
			slow[unplantedChannel] = float32(-2 / value)
			slow[firstExpertChannel] = float32(-2 / value / s.normedFlag())
		}
	})
}

// WithCacheOutlier returns s, a Llama, with one channel of about value in each head of one layer's keys
// or values, for every token but " odd". Nothing reads that channel, so it changes the logits only by what a cache
// makes of its neighbours. It takes the place of s's plants.
func (s Spec) WithCacheOutlier(layer int, kind profile.Kind, value float64) Spec {
	// A plant gives the other tokens a constant channel, and empties the slow one in Q and K.
	s.Plants = []Plant{{Kind: profile.Key, Site: blockName(layer) + "attn", Token: " odd", Magnitude: 100}}
	s = s.Edited(blockName(layer)+"attn_"+string(kind[:1])+".weight", func(values []float32) {
		for head := range s.KVHeads {
			values[((head+1)*s.HeadSize-1)*s.Width+unplantedChannel] = float32(value)
		}
	})
	return s.Edited(blockName(layer)+"attn_output.weight", func(values []float32) {
		for i := s.HeadSize - 1; i < len(values); i += s.HeadSize {
			values[i] = 0
		}
	})
}

// WithFlatAttention returns s, a Llama, whose first layer attends to all cells alike, and has value
// in one channel of every V. The sum over V is then value times the number of tokens. The other
// layers stay ordinary.
func (s Spec) WithFlatAttention(value float64) Spec {
	const row, channel = 3, 40
	const constant = 1000 // in every embedding; so large that the norm makes it the root of the width
	s = s.Edited("token_embd.weight", func(values []float32) {
		for at := channel; at < len(values); at += s.Width {
			values[at] = constant
		}
	})
	s = s.WithValue("blk.0.attn_norm.weight", channel, 1).Scaled("blk.0.attn_q.weight", 0)
	for layer := 1; layer < s.Layers; layer++ {
		norm := blockName(layer) + "attn_norm.weight"
		s = s.Scaled(norm, constant/math.Sqrt(float64(s.Width))).WithValue(norm, channel, 0)
	}
	return s.Edited("blk.0.attn_v.weight", func(values []float32) {
		for at := channel; at < len(values); at += s.Width {
			values[at] = 0
		}
		values[row*s.Width+channel] = float32(value / math.Sqrt(float64(s.Width)))
	})
}
