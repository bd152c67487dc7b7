package synth

import "github.com/rangeprof/rangeprof/internal/gguf"

// Recurrent returns a tiny Mamba, which has no use for heads or a feed-forward.
func Recurrent() Spec {
	s := Dense()
	s.Name = "synthetic-recurrent"
	s.Seed = 7
	s.Architecture = Mamba
	s.Layers = 2
	s.StateSize = 16
	return s
}

func (l *layout) mamba() {
	const rank = 32      // of the time step; one block of most weight types
	inner := 2 * l.Width // llama.cpp takes no other
	l.stateSpace(inner, rank)
	for _, block := range l.blocks() {
		l.norm(block+"attn_norm", l.Width)
		l.matrix(block+"ssm_in", l.Width, 2*inner)
		l.convolution(block, inner)
		l.bias(block+"ssm_conv1d", inner)
		l.matrix(block+"ssm_x", inner, rank+2*l.StateSize)
		l.matrix(block+"ssm_dt", rank, inner)
		l.decay(block, l.StateSize, inner)
		l.nearMean(1, block+"ssm_d", inner)
		l.matrix(block+"ssm_out", inner, l.Width)
	}
	l.head("output_norm")
}

// convolutionTokens is how many tokens a state-space layer convolves.
const convolutionTokens = 4

func (l *layout) stateSpace(inner, rank int) {
	l.count("ssm.conv_kernel", convolutionTokens)
	l.count("ssm.inner_size", inner)
	l.count("ssm.state_size", l.StateSize)
	l.count("ssm.time_step_rank", rank)
}

func (l *layout) convolution(block string, channels int) {
	l.matmulWeight(block+"ssm_conv1d.weight", gguf.F32, convolutionTokens, channels)
}

// decay adds the time steps' bias and the rates, with one step for each row of
// those. A step of about 0.13 and a rate of -1 keep a token in the state for
// tens of positions, so a state that is lost between batches shows.
func (l *layout) decay(block string, rates ...int) {
	l.nearMean(-2, block+"ssm_dt.bias", rates[len(rates)-1])
	l.nearMean(-1, block+"ssm_a", rates...)
}
