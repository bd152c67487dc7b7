//go:build cgo

// Package hook is ggml's eval callback. It names the sites of each graph,
// stops the engine at the nodes that its observers want, and reduces their
// tensors where they lie. The [Recorder] is the observer that turns those into
// a profile's columns.
//
// The package knows nothing of how the engine is driven. Whoever does that
// loads it with [ggml.Load], installs a [Hook] as its callback, and puts Begin
// and End around each graph.
package hook

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/hook/internal/scratch"
	"github.com/rangeprof/rangeprof/internal/panics"
	"github.com/rangeprof/rangeprof/profile"
)

// A Batch says which tokens a graph works on.
type Batch struct {
	Phase  profile.Phase
	Prompt int32
	Chunk  int32
	// Position is that of the first token. The others follow on.
	Position int32
	Tokens   []int32
	// Skip counts leading tokens that are only context, and are not recorded.
	Skip int
	// Encoded is the encoder's batch, for a graph of an encoder-decoder's decoder.
	Encoded *Batch
	// Positions, if set, has each token's position, or None where that is not
	// known. It is for a batch of several sequences, and overrides Position.
	Positions []int32
	// Repeat says that the tokens have run before, and run again only for the head
	// that follows pooling. The nodes before that head are [Node.Repeated].
	Repeat bool

	inferred bool // it was worked out from the graph, and Tokens may be None
	ofTokens bool // of such a batch: the graph looks tokens up, or has attention
	streams  int  // of such a batch: how many caches attention splits it among
}

// Len returns how many tokens the batch has. That is 0 for a graph that works
// on something else, such as a convolution or a shift of the cache.
func (b *Batch) Len() int {
	if b.inferred && !b.ofTokens {
		return 0
	}
	return len(b.Tokens)
}

// tokenAt returns the token at a position, or None if that does not tell.
func (b *Batch) tokenAt(position int32) int32 {
	if b.Positions != nil {
		return profile.None
	}
	return b.Tokens[position-b.Position]
}

// position returns the position of the batch's i'th token, or None for -1.
func (b *Batch) position(i int) int32 {
	if i < 0 {
		return profile.None
	}
	if b.Positions != nil {
		return b.Positions[i]
	}
	return b.Position + int32(i)
}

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
	pads    scratch.Pads
	reducer *reduce.Reducer

	batch     Batch
	observers []Observer
	whole     ggml.Graph // with label, what BeginGraph was given
	label     func(*Batch)
	graph     *Graph
	next      int // the first node that the engine has not asked about
	err       error
}

// New returns a hook that watches nothing until Begin.
func New(o Options) *Hook {
	h := &Hook{pads: scratch.Pads{Threads: o.Threads}}
	if o.HostOnly {
		h.reducer = reduce.New(o.Threads, nil)
	} else {
		h.reducer = reduce.New(o.Threads, &h.pads)
	}
	return h
}

// Close frees what the hook holds on devices.
func (h *Hook) Close() { h.pads.Close() }

// Begin says that the engine is about to run one graph for the batch. The
// observers are shown each node in the order that they stand here.
func (h *Hook) Begin(batch Batch, observers ...Observer) {
	h.batch = batch
	h.observers = observers
	h.whole = 0
	h.label = nil
	h.graph = nil
	h.next = 0
	h.err = nil
}

// BeginGraph is Begin for a driver that has the graph, and does not know what it
// is for. The batch is worked out from the graph's inputs. Label, if set, may
// change its phase. It must give a context's graphs consecutive Chunks, counting
// those that are not watched, since they too change the cache.
func (h *Hook) BeginGraph(graph ggml.Graph, label func(*Batch), observers ...Observer) {
	h.Begin(Batch{}, observers...)
	h.whole = graph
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
			return fmt.Errorf("%w: it did not show %s to the eval callback", ggml.ErrUnsupported, n.Label())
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
	return len(h.graph.Nodes[h.next-1].watchers) > 0
}

func (h *Hook) open(first *ggml.Tensor) error {
	graph := h.whole
	if graph == 0 {
		var ok bool
		if graph, ok = ggml.GraphOf(first); !ok {
			return fmt.Errorf("%w: its nodes are not stored with their graph", ggml.ErrUnsupported)
		}
	}
	if err := graph.CheckStoppable(); err != nil {
		return err
	}
	h.graph = newGraph(h, h.batch, graph.Nodes())
	for _, o := range h.observers {
		if err := o.Begin(h.graph); err != nil {
			return err
		}
	}
	return nil
}

// Computed implements [ggml.Callback].
func (h *Hook) Computed(*ggml.Tensor) {
	if h.err == nil {
		h.err = panics.Try(h.runWatchers)
	}
}

func (h *Hook) runWatchers() error {
	n := h.graph.Nodes[h.next-1]
	n.runJobs()
	for _, watch := range n.watchers {
		if n.stale {
			n.runJobs()
		}
		if err := watch(); err != nil {
			return err
		}
	}
	n.watchers, n.jobs = nil, nil
	return nil
}
