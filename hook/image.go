//go:build cgo

package hook

import (
	"fmt"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/profile"
)

// imageStack begins the names of an image encoder's sites that have neither a weight nor
// a layer, as it does those of its weights. It keeps them apart from the text model's.
const imageStack = "v."

// An ImageHook is the [ggml.Callback] of an image encoder. libmtmd may run several graphs
// for one slice of an image, and builds each in the memory of the last, so this puts a
// Hook's Begin and End around each graph as it goes by. Its zero value watches nothing.
type ImageHook struct {
	hook      *Hook // nil outside of Begin and End
	slice     Batch
	observers []Observer

	last       *ggml.Tensor // of the graph that is running, or nil
	lastWanted bool         // by an observer
	graphs     int
	err        error
}

// Begin says that the encoder is about to run on the slice whose embeddings will start at
// a position of a prompt. The hook must be idle until End.
func (e *ImageHook) Begin(h *Hook, chunk profile.ChunkID, position int32, observers ...Observer) {
	slice := Batch{
		Phase: profile.PhaseEncoder, Prompt: chunk.Prompt, Chunk: chunk.Chunk, Position: position,
		inferred: true, hasTokens: true, streams: 1, isImage: true,
	}
	*e = ImageHook{hook: h, slice: slice, observers: observers}
}

// End says that the slice is encoded, and returns the first error met on the way.
func (e *ImageHook) End() error {
	done := *e
	*e = ImageHook{}
	if done.err == nil && (done.graphs == 0 || done.last != nil) {
		return ggml.ErrEncoderUnseen
	}
	return done.err
}

// Wants implements [ggml.Callback].
func (e *ImageHook) Wants(t *ggml.Tensor) bool {
	if e.hook == nil || e.err != nil {
		return false
	}
	if e.last == nil {
		e.hook.Begin(e.slice, e.observers...)
	}
	wanted := e.hook.Wants(t)
	if e.hook.err != nil {
		e.endGraph()
		return false
	}
	nodes := e.hook.graph.Nodes
	e.last = nodes[len(nodes)-1].Tensor
	e.lastWanted = wanted
	return wanted || t == e.last
}

// Computed implements [ggml.Callback].
func (e *ImageHook) Computed(t *ggml.Tensor) {
	if t != e.last || e.lastWanted {
		e.hook.Computed(t)
	}
	if t == e.last {
		e.slice.firstPatch += int32(len(e.hook.graph.batch.Tokens))
		e.endGraph()
	}
}

func (e *ImageHook) endGraph() {
	e.graphs++
	e.last = nil
	if err := e.hook.End(); err != nil {
		e.err = fmt.Errorf("in the image encoder: %w", err)
	}
}

// inferPatches gives an image encoder's nodes their batches, whose tokens are patches.
// Pooling and merging change their number on the way, which shows at each matmul that has
// a weight. Any other node has the patches of what it reads.
func (g *Graph) inferPatches() {
	batches := map[int]*Batch{}
	for _, n := range g.Nodes {
		columns := g.weightMatmulColumns(n)
		if _, copied := n.copiedWeight(); copied {
			columns = n.Src[1].Columns()
		}
		if columns <= 0 {
			n.subBatch = n.inheritedBatch()
			continue
		}
		if batches[columns] == nil {
			batches[columns] = new(g.batch)
			batches[columns].Tokens = allNone(columns)
		}
		n.subBatch = batches[columns]
		if g.batch.Tokens == nil {
			g.batch.Tokens = n.subBatch.Tokens
		}
	}
	if g.batch.Tokens == nil {
		g.batch.Tokens = allNone(1)
	}
}

func (n *Node) inheritedBatch() *Batch {
	source := 0
	if n.IsMatmul() && n.weightSource() == 0 {
		source = 1
	}
	if from := n.graph.byTensor[n.source(source)]; from != nil {
		return from.subBatch
	}
	return nil
}

// copiedWeight returns the weight that an image encoder's matmul multiplies by a copy of.
// Gemma 3's projector transposes its matrix in every graph.
func (n *Node) copiedWeight() (string, bool) {
	g := n.graph
	if !g.batch.isImage || !n.IsMatmul() {
		return "", false
	}
	copier := g.producer(n.source(0))
	if copier == nil || copier.Op() != "CONT" {
		return "", false
	}
	return g.weightName(copier.source(0))
}
