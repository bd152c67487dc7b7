//go:build cgo

package llama

import (
	"errors"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
)

// minUbatch is the smallest ubatch that is tried when a GPU cannot take a larger one.
const minUbatch = 64

// Start makes the context, with room for the longest chunk only. A nil callback
// means no hook. Calling it again replaces the context.
func (s *Session) Start(callback ggml.Callback) (err error) {
	s.Close()
	o := ggml.ContextOptions{
		Len:      s.longestChunk(),
		Threads:  s.Settings.Threads,
		Flash:    flashModes[s.options.Flash],
		TypeK:    ggml.CacheTypes[s.Settings.CacheTypeK],
		TypeV:    ggml.CacheTypes[s.Settings.CacheTypeV],
		Adapters: s.adapters,
		Callback: callback,
	}
	if o.Flash == ggml.FlashAuto && !o.TypeV.IsFloat() {
		o.Flash = ggml.FlashOn // a quantized V needs it, and older builds have no auto
	}
	isClassifier := func(t gguf.Tensor) bool { return strings.HasPrefix(t.Name, "cls.") }
	o.Rank = slices.ContainsFunc(s.Files.Tensors, isClassifier)
	ubatch, adjustable := s.ubatch(o.Len)
	for {
		o.Batch = min(ubatch, o.Len)
		s.context, err = s.Model.NewContext(o)
		if err == nil {
			s.context.SetEmbeddings(s.alwaysPools())
		}
		if !errors.Is(err, ggml.ErrFailed) || !adjustable || o.Batch <= minUbatch {
			s.Settings.Batch = max(s.options.Batch, ubatch)
			s.Settings.Ubatch = ubatch
			return err
		}
		ubatch = o.Batch / 2
	}
}

// Close frees the context that Start made.
func (s *Session) Close() {
	if s.context != nil {
		s.context.Close()
		s.context = nil
	}
}

// ubatch returns the most tokens in one graph, and whether it is only a default.
// Batches are handed to the engine one graph at a time, so that each column's
// token is known. That leaves -b nothing to do but cap -ub.
func (s *Session) ubatch(longest int) (ubatch int, adjustable bool) {
	o := s.options
	if s.Settings.Ubatch != 0 { // an earlier context has chosen it
		return s.Settings.Ubatch, false
	}
	if s.IsEncoder() {
		return longest, false
	}
	ubatch = cpuUbatch
	if len(s.GPUs) > 0 {
		ubatch = s.fitLogits(gpuUbatch)
	}
	if o.Ubatch != 0 {
		ubatch = o.Ubatch
	}
	if o.Batch != 0 {
		ubatch = min(ubatch, o.Batch)
	}
	return ubatch, o.Ubatch == 0 && len(s.GPUs) > 0
}

// fitLogits halves a batch until every GPU takes its logits as one tensor. Vulkan
// has a limit on that, and past it the engine silently moves output.weight to the CPU.
func (s *Session) fitLogits(batch int) int {
	builder := ggml.NewBuilder(4)
	defer builder.Close()
	for tokens := batch; tokens >= minUbatch; tokens /= 2 {
		builder.Reset()
		// Any operation that every backend has will do, since only the size is in question.
		node := builder.Scale(builder.Leaf(ggml.F32, s.Model.Vocabulary().Len(), tokens), 1)
		if !slices.ContainsFunc(s.GPUs, func(d ggml.Device) bool { return !d.Supports(node) }) {
			return tokens
		}
	}
	return batch // they refuse it for another reason than its size
}
