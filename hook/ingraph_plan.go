//go:build cgo

package hook

import (
	"maps"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/hook/internal/scratch"
	"github.com/rangeprof/rangeprof/profile"
)

// With up to fewTokens in a batch, a tensor of up to smallTensor bytes is copied to the host. That
// takes one node, and a reduction several.
const (
	fewTokens   = 2
	smallTensor = 2 << 20
)

// An extendedGraph is the graph that the engine has allocated, with the recorder's jobs in it.
type extendedGraph struct {
	*scratch.Extension
	reductions *reduce.InGraph
	frozen     ggml.Frozen
	nodes      []*ggml.Tensor // the engine's own, in the order that they run
	head       *ggml.Tensor   // the one that need not run, or nil
	needs      map[string]need
	late       Hook // runs the recorder on the frozen nodes
}

// discard is the Sink of a recorder that only plans.
type discard struct{}

func (discard) Cover(Coverage) error        { return nil }
func (discard) Append(*profile.Block) error { return nil }

// extend adds the jobs that the recorder will ask for to a graph with no memory yet. The recorder may
// be busy with the last batch, so another one with the same options plans them.
func (x *InGraph) extend(graph ggml.Graph) (*extendedGraph, error) {
	e := &extendedGraph{Extension: x.extender.Extend(graph), frozen: ggml.Frozen{}, needs: x.needs}
	e.late = Hook{workspaces: x.hook.workspaces, reducer: x.hook.reducer, extended: e}
	e.reductions = reduce.NewInGraph(e.Extension)
	if len(x.batch.Tokens) <= fewTokens {
		e.reductions.CopyUpTo = smallTensor
	}
	planner := NewRecorder(discard{}, x.recorder.options)
	planner.guard.needs = maps.Clone(x.needs)
	h := &Hook{batch: *x.batch, observers: []Observer{planner}}
	if err := h.show(e.freeze(graph.Nodes())); err != nil {
		return nil, err
	}
	for _, n := range h.graph.Nodes {
		if n.mayBeSkipped {
			e.head = n.Live()
		}
		if err := e.reductions.Add(n.Tensor, n.jobs); err != nil {
			return nil, err
		}
	}
	return e, nil
}

func (e *extendedGraph) freeze(nodes []*ggml.Tensor) []*ggml.Tensor {
	frozen := make([]*ggml.Tensor, len(nodes))
	for i, t := range nodes {
		frozen[i] = e.frozen.Of(t)
	}
	return frozen
}

// isCopied reports whether the graph's small tensors are copied, and not reduced.
func (e *extendedGraph) isCopied() bool { return e.reductions.CopyUpTo > 0 }

func (e *extendedGraph) unpack() error {
	e.frozen.Forget()
	return e.reductions.Unpack()
}

// record shows a recorder a batch that has run, just as the callback would have at each stop.
// It looks at nothing of the engine's.
func (e *extendedGraph) record(b Batch, r *Recorder) error {
	h := &e.late
	if err := e.unpack(); err != nil {
		return err
	}
	h.Begin(b, r)
	if err := h.show(e.freeze(e.nodes)); err != nil {
		return err
	}
	for _, n := range h.graph.Nodes {
		if len(n.watchers) == 0 {
			continue
		}
		if err := n.runWatchers(); err != nil {
			return err
		}
	}
	h.reducer.Counts.Graphs++
	return h.End()
}
