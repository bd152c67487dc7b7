//go:build cgo

package llama

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
)

// minUbatch is the smallest ubatch that is tried when a GPU cannot take a larger one.
const minUbatch = 64

// Start makes the context, with room for the longest chunk or pack only. A nil callback
// means no hook. Calling it again replaces the context.
func (s *Session) Start(callback ggml.Callback) (err error) {
	s.Close()
	o := s.contextOptions()
	o.Callback = callback
	cells, _ := s.largestPack()
	ubatch, adjustable := s.ubatch(cells)
	for {
		o.Batch = min(ubatch, cells)
		s.context, err = s.Model.NewContext(o)
		if err == nil {
			s.context.SetEmbeddings(s.alwaysPools())
		}
		if !errors.Is(err, ggml.ErrFailed) || !adjustable || o.Batch <= max(minUbatch, 2*o.Sequences-1) {
			s.Settings.Batch = max(s.options.Batch, ubatch)
			s.Settings.Ubatch = ubatch
			return err
		}
		ubatch = o.Batch / 2
	}
}

func (s *Session) contextOptions() ggml.ContextOptions {
	o := ggml.ContextOptions{
		Len:         s.contextLen(),
		Threads:     s.Settings.Threads,
		Flash:       flashModes[s.options.Flash],
		Pooling:     s.options.Pooling,
		RoPE:        s.options.RoPE,
		CacheOnHost: s.options.CacheOnHost,
		NoOpOffload: s.options.NoOpOffload,
		Adapters:    s.adapters,
	}
	_, o.Sequences = s.largestPack()
	o.TypeK, o.TypeV = s.options.cacheTypes()
	if o.Flash == ggml.FlashAuto && o.TypeV.BlockLen() > 1 {
		o.Flash = ggml.FlashOn // a quantized V needs it, and older builds have no auto
	}
	isClassifier := func(t gguf.Tensor) bool { return strings.HasPrefix(t.Name, "cls.") }
	if o.Pooling == "" && slices.ContainsFunc(s.Files.Tensors, isClassifier) {
		o.Pooling = "rank"
	}
	return o
}

// contextLen returns the room that the chunks need. A model with LongRoPE may need more,
// since llama.cpp picks its long factors by the context's length, whatever is in it.
func (s *Session) contextLen() int {
	if _, longRoPE := s.Files.Tensor("rope_factors_long.weight"); !longRoPE {
		cells, _ := s.largestPack()
		return cells
	}
	stated, _ := s.Files.Int(s.Files.Architecture + ".rope.scaling.original_context_length")
	original := cmp.Or(int(stated), s.Files.TrainedContext)
	if s.Settings.Context <= original {
		return s.longestChunk()
	}
	return max(s.longestChunk(), original+1)
}

func (o Options) checkCacheTypes() error {
	for _, name := range []string{o.CacheK, o.CacheV} {
		if _, ok := ggml.CacheType(cmp.Or(name, "f16")); !ok {
			return fmt.Errorf("%s is not a cache type of this llama.cpp: give one such as f16, q8_0 or q4_0, "+
				"or use a build that has it", name)
		}
	}
	return nil
}

// cacheTypes returns the types that checkCacheTypes has found.
func (o Options) cacheTypes() (k, v ggml.Type) {
	k, _ = ggml.CacheType(cmp.Or(o.CacheK, "f16"))
	v, _ = ggml.CacheType(cmp.Or(o.CacheV, "f16"))
	return k, v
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
	ubatch = max(s.defaultUbatch(), s.wholeBatch())
	if o.Ubatch != 0 {
		ubatch = o.Ubatch
	}
	if o.Batch != 0 {
		ubatch = min(ubatch, o.Batch)
	}
	return ubatch, o.Ubatch == 0 && len(s.GPUs) > 0
}

func (s *Session) defaultUbatch() int {
	if len(s.GPUs) == 0 {
		return cpuUbatch
	}
	return s.fitLogits(gpuUbatch)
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
