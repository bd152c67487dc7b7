//go:build cgo

// Package hook is ggml's eval callback. It names the sites of each graph, stops the engine at the nodes that its
// observers want, and reduces their tensors on the device that has them.
//
// It knows nothing of how the engine is driven. The driver loads the engine with [ggml.Load], installs a [Hook]
// as its callback, and puts Begin and End around each graph. The [Recorder] is the observer that makes a profile.
//
// What a graph is, worked out before it runs:
//
//	hook.go           the callback
//	ingraph*.go       the other way to run the recorder: reductions in the engine's graph, and no stops
//	image.go          the callback of an image encoder, and its patches
//	graph.go          nodes, their sources and readers
//	watch.go          how to stop at a node, and measure tensors there
//	replan.go         keeping a plan while the engine reuses its graph
//	batch*.go         which tokens a graph works on, as given or as inferred, and its sequences
//	site*.go          the lasting name of each node, also where weights have no names
//	matmul.go         MUL_MAT and MUL_MAT_ID: their weight, activation and experts
//	attention.go      finding attention, and the path of K and V through the cache
//	cast*.go          nodes that narrow values, and the f32 values that they lose
//	operations.go     every other operation, and whether it multiplies
//	precision.go      the ggml_prec and the scale that a node asks for
//
// The observers:
//
//	record*.go        what is recorded for each kind: its rows, channels and growth
//	coverage.go       the sites and gaps of a run
//	guard*.go         the engine's overflows, clamps and flushes, and their repair
//	trace.go          the node that made a NaN, found in a replay
//	digest.go         a hash of each result, to compare two engines
//	results.go        the results whose values two engines can compare
//
// The arithmetic that they share:
//
//	columns.go        reading a tensor's columns, and the token of each
//	matrix.go         reading a weight's rows, from the file or from memory
//	operands.go       a copy of a matmul's operands, for other packages
//	recompute.go      a matmul in f32
//	runningsum.go     the most that a matmul's accumulator holds
//	attention_*.go    attention in f32: its scores, its softmax and the peak of its sum over V
//	kvbounds*.go      bounds on what is in the KV cache
//	weight*.go        the range of every weight
package hook

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/hook/internal/scratch"
	"github.com/rangeprof/rangeprof/internal/panics"
)

// An Observer follows the graphs that the engine runs.
type Observer interface {
	// Begin is shown a graph before any of it has run. It says which nodes it
	// wants with [Node.Watch].
	Begin(*Graph) error
	// End is called when the whole graph has run.
	End(*Graph) error
}

// Options are the settings of a Hook.
type Options struct {
	Threads int // for work on the host
	// HostOnly copies tensors from their devices, and runs nothing there.
	HostOnly bool
}

// A Hook is the [ggml.Callback] of one engine context. It is not safe for
// concurrent use.
type Hook struct {
	workspaces *scratch.Workspaces
	reducer    *reduce.Reducer
	extended   *extendedGraph // set while the engine's graph has reductions in it
	kept       *keptPlan      // may be nil

	batch     Batch
	observers []Observer
	cgraph    ggml.Graph // with label, what BeginGraph was given
	label     func(*Batch)
	graph     *Graph
	next      int    // the first node that the engine has not asked about
	unskip    func() // set while the engine is on its way to a node that it skips
	err       error
}

// New returns a hook that watches nothing until Begin.
func New(o Options) *Hook {
	h := &Hook{workspaces: &scratch.Workspaces{Threads: o.Threads}}
	if o.HostOnly {
		h.reducer = reduce.New(o.Threads, nil)
	} else {
		h.reducer = reduce.New(o.Threads, h.workspaces)
	}
	return h
}

// Close frees what the hook holds on devices.
func (h *Hook) Close() { h.workspaces.Close() }

// Begin says that the engine is about to run one graph for the batch. The
// observers are shown each node in the order that they stand here.
func (h *Hook) Begin(batch Batch, observers ...Observer) {
	*h = Hook{workspaces: h.workspaces, reducer: h.reducer, extended: h.extended, kept: h.kept}
	h.batch = batch
	h.observers = observers
}

// BeginGraph is Begin for a driver that has the graph, and does not know what it
// is for. The batch is worked out from the graph's inputs. Label, if set, may
// change its phase. It must give a context's graphs consecutive Chunks, counting
// those that are not watched, since they too change the cache.
func (h *Hook) BeginGraph(graph ggml.Graph, label func(*Batch), observers ...Observer) {
	h.Begin(Batch{}, observers...)
	h.cgraph = graph
	h.label = label
}

// End says that the graph has run, and returns the first error met during it.
// The callback cannot cancel a graph, so after an error it only stops watching.
// A panic or a memory fault in the hook or in an observer is such an error.
func (h *Hook) End() error {
	observers := h.observers
	h.observers = nil
	switch {
	case h.err != nil || len(observers) == 0:
		return h.err
	case h.graph == nil:
		return fmt.Errorf("%w: it ran a batch without calling the eval callback", ggml.ErrUnsupported)
	}
	for _, n := range h.graph.Nodes {
		if len(n.watchers) > 0 {
			return fmt.Errorf("%w: it did not call the eval callback for %s", ggml.ErrUnsupported, n.Label())
		}
	}
	var errs []error
	for _, o := range observers {
		errs = append(errs, panics.Try(func() error { return o.End(h.graph) }))
	}
	return errors.Join(errs...)
}

// Wants implements [ggml.Callback].
func (h *Hook) Wants(t *ggml.Tensor) bool {
	if h.err != nil || len(h.observers) == 0 {
		return false
	}
	if h.extended != nil && h.extended.Owns(t) {
		return false
	}
	if h.graph == nil {
		h.err = panics.Try(func() error { return h.open(t) })
		if h.err != nil {
			return false
		}
	}
	ahead := slices.IndexFunc(h.graph.Nodes[h.next:], func(n *Node) bool { return n.Tensor == t })
	if ahead < 0 {
		h.err = fmt.Errorf("%w: it ran more than one graph for a batch of %d tokens",
			ggml.ErrUnsupported, len(h.batch.Tokens))
		return false
	}
	h.next += ahead + 1
	n := h.graph.Nodes[h.next-1]
	if n.skipped {
		h.unskip = n.Skip()
	}
	return len(n.watchers) > 0
}

func (h *Hook) open(first *ggml.Tensor) error {
	graph := h.cgraph
	if graph == 0 {
		var ok bool
		if graph, ok = ggml.GraphOf(first); !ok {
			return fmt.Errorf("%w: its nodes are not stored with their graph", ggml.ErrUnsupported)
		}
	}
	if err := graph.CheckStoppable(); err != nil {
		return err
	}
	if h.extended != nil {
		return h.show(h.extended.nodes)
	}
	return h.show(graph.Nodes())
}

// show has the observers plan for a graph of these nodes.
func (h *Hook) show(nodes []*ggml.Tensor) error {
	if h.reusePlan(nodes) {
		return nil
	}
	h.graph = newGraph(h, h.batch, nodes)
	for _, o := range h.observers {
		if err := o.Begin(h.graph); err != nil {
			return err
		}
	}
	h.keepPlan(nodes)
	return nil
}

// Computed implements [ggml.Callback].
func (h *Hook) Computed(*ggml.Tensor) {
	if h.unskip != nil {
		h.unskip()
		h.unskip = nil
	}
	if h.err == nil {
		h.err = panics.Try(h.graph.Nodes[h.next-1].runWatchers)
	}
}
