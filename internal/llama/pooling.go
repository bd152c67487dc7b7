//go:build cgo

package llama

import (
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/gguf"
)

// hasPooledHead reports whether the model has weights that run only after pooling.
func (s *Session) hasPooledHead() bool {
	return slices.ContainsFunc(s.Files.Tensors, func(t gguf.Tensor) bool { return hook.FollowsPooling(t.Name) })
}

// hasTwoHeads reports whether the model is a decoder that has a pooled head beside
// its logits, as Qwen3's rerankers do.
func (s *Session) hasTwoHeads() bool {
	return !s.IsEncoder() && s.context.HasMemory() && s.hasPooledHead()
}

// alwaysPools reports whether the model's only result is its embeddings.
func (s *Session) alwaysPools() bool {
	if s.hasPooledHead() {
		return !s.hasTwoHeads()
	}
	return s.IsEncoder() && !s.Model.HasEncoder()
}

// runBothHeads runs a chunk for its logits, and then again with pooling on. One
// graph cannot show both: recent builds leave the logits out of a graph that pools.
func (s *Session) runBothHeads(c Chunk, p Pass) error {
	again := Pass{Hook: p.Hook, Observers: p.Observers}
	var head headFinder
	p.Observers = append(slices.Clone(p.Observers), &head)
	if err := s.run(Pack{c}, p, false); err != nil || head.found {
		return err
	}
	s.context.SetEmbeddings(true)
	defer s.context.SetEmbeddings(false)
	c.Generate = 0
	return s.run(Pack{c}, again, true)
}

// A headFinder tells whether the head's weights run without pooling after all, as
// in Qwen3.5, which multiplies every token by cls.output.
type headFinder struct{ found bool }

// Begin implements [hook.Observer].
func (f *headFinder) Begin(g *hook.Graph) error {
	f.found = f.found || slices.ContainsFunc(g.Nodes, (*hook.Node).IsPooledHead)
	return nil
}

// End implements [hook.Observer].
func (*headFinder) End(*hook.Graph) error { return nil }
