//go:build cgo

package hook

import "github.com/rangeprof/rangeprof/hook/ggml"

// WatchSoftmax is [Node.Watch] for attention that is not flash. F is given the
// softmax recomputed in f32, and the largest score of each of its columns.
// If the scores are no node's result, f is never called.
func (a *Attention) WatchSoftmax(f func(weights, largest []float32) error) {
	n := a.node
	producer := n.graph.producer(n.source(0))
	if producer == nil {
		return
	}
	var weights []float32
	producer.Watch(func() error { // the softmax may overwrite its source
		weights = Values(n.source(0), nil)
		return nil
	})
	n.Watch(func() error {
		defer func() { weights = nil }()
		// Its shape is Q's in all but the first dimension.
		h := hostAttention{node: n, reads: map[*ggml.Tensor]readFunc{}, flash: flash{
			q: n.Tensor, mask: n.Src[1], sinks: n.Src[2], scale: n.FloatParam(0), alibi: n.FloatParam(1),
		}}
		sinks := h.column(h.sinks, [4]int{})
		largest := make([]float32, n.Columns())
		for c := range largest {
			index := indexOf(c, n.Ne)
			computed := Attended{Column: index[2]}
			h.softmax(&computed, weights[c*n.Ne[0]:][:n.Ne[0]], h.column(h.mask, index), sinks)
			largest[c] = computed.maxScore
		}
		return f(weights, largest)
	})
}
