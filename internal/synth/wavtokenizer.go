package synth

import (
	"math"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// Convolutional returns a tiny WavTokenizer decoder. It has no attention, and its
// convolutions go through im2col, which casts their inputs to f16.
func Convolutional() Spec {
	s := Dense()
	s.Name = "synthetic-convolutional"
	s.Seed = 12
	s.Architecture = WavTokenizer
	s.ChatTemplate = ""
	s.Layers = 1
	return s
}

func (l *layout) wavTokenizer() {
	const groups = 4
	l.count("features_length", l.Width)
	l.count("attention.group_norm_groups", groups)
	l.set("attention.group_norm_epsilon", float32(NormEpsilon))
	l.set("attention.layer_norm_epsilon", float32(NormEpsilon))
	l.set("attention.causal", false)
	for _, stack := range []string{"posnet", "convnext"} {
		l.count(stack+".embedding_length", l.Width)
		l.count(stack+".block_count", 1)
	}
	convolution := func(site string, length, channels int) {
		l.add(site+".weight", gguf.F16, 0, 1/math.Sqrt(float64(length*channels)), length, channels, l.Width)
		l.nearMean(0, site+".bias", 1, l.Width)
	}
	convolution("conv1d", 7, l.Width)
	for _, half := range []string{"1", "2"} {
		l.nearMean(1, "posnet.0.norm"+half+".weight", 1, l.Width)
		l.nearMean(0, "posnet.0.norm"+half+".bias", 1, l.Width)
		convolution("posnet.0.conv"+half, 3, l.Width)
	}
	l.layerNorm("token_embd_norm")
	convolution("convnext.0.dw", 7, 1)
	l.layerNorm("convnext.0.norm")
	l.matrix("convnext.0.pw1", l.Width, l.FeedForward)
	l.bias("convnext.0.pw1", l.FeedForward)
	l.matrix("convnext.0.pw2", l.FeedForward, l.Width)
	l.bias("convnext.0.pw2", l.Width)
	l.norm("convnext.0.gamma", l.Width)
	l.layerNorm("output_norm")
	l.matrix("output", l.Width, l.Width)
	l.bias("output", l.Width)
}
