//go:build cgo

package llama

import (
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
)

// fitLogits halves a batch until every GPU takes its logits as one tensor. Vulkan
// has a limit on that, and past it the engine silently moves the head to the CPU.
func (s *Session) fitLogits(batch int) int {
	builder := ggml.NewBuilder(4)
	defer builder.Close()
	for tokens := batch; tokens >= smallestBatch; tokens /= 2 {
		builder.Reset()
		// Any operation that every backend has will do, since only the size is in question.
		node := builder.Scale(builder.Leaf(ggml.F32, s.Model.Vocabulary().Len(), tokens), 1)
		if !slices.ContainsFunc(s.GPUs, func(d ggml.Device) bool { return !d.Supports(node) }) {
			return tokens
		}
	}
	return batch // its size is not what they refuse
}
