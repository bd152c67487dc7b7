//go:build cgo

package hook

import (
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
)

// A keptPlan is a graph as a Recorder has planned it. While it generates, llama.cpp runs one graph
// again and again, and planning it would take a good part of each token's time.
type keptPlan struct {
	graph       *Graph
	description uint64 // of its tensors
	stops       []plannedStop
}

type plannedStop struct {
	node     *Node
	watchers []func() error
	jobs     []*reduce.Job
}

// loneRecorder returns the hook's observer if that is just a Recorder, and the batch is a plain one.
func (h *Hook) loneRecorder() *Recorder {
	b := &h.batch
	if len(h.observers) != 1 || h.cgraph != 0 || b.isImage || b.Repeat || b.Encoded != nil {
		return nil
	}
	r, _ := h.observers[0].(*Recorder)
	return r
}

// keepPlan is called when the observers have planned the graph of these nodes.
func (h *Hook) keepPlan(nodes []*ggml.Tensor) {
	h.kept = nil
	if h.loneRecorder() == nil {
		return
	}
	h.kept = &keptPlan{graph: h.graph, description: ggml.Describe(nodes)}
	for _, n := range h.graph.Nodes {
		if len(n.watchers) > 0 { // clipped, since a watcher may add to them
			n.watchers, n.jobs = slices.Clip(n.watchers), slices.Clip(n.jobs)
			h.kept.stops = append(h.kept.stops, plannedStop{n, n.watchers, n.jobs})
		}
	}
}

// reusePlan makes the kept plan that of the batch, if it is still right.
func (h *Hook) reusePlan(nodes []*ggml.Tensor) bool {
	r := h.loneRecorder()
	if r == nil || h.kept == nil || r.guard.planned != h.kept.graph {
		return false
	}
	g := h.kept.graph
	if !continues(&h.batch, &g.batch) || ggml.Describe(nodes) != h.kept.description {
		return false
	}
	g.batch = h.batch
	g.mayFlush = false
	for _, stop := range h.kept.stops {
		n := stop.node
		n.watchers, n.jobs = stop.watchers, stop.jobs
		n.mayFlush = false
		n.skipped = false
		if n.matmul != nil {
			n.matmul.computed = nil
		}
	}
	h.graph = g
	r.holdIfTentative(g)
	return true
}

// continues reports whether a batch has the next tokens of the same chunks as the last, and as many of each.
func continues(b, last *Batch) bool {
	sameChunk := func(a, b Sequence) bool { return a.ChunkID == b.ChunkID && a.ID == b.ID && a.Len == b.Len }
	return b.Phase == last.Phase && sameChunk(b.part(0), last.part(0)) &&
		slices.EqualFunc(b.Sequences, last.Sequences, sameChunk)
}
