//go:build cgo

package scratch

import (
	"errors"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
)

const (
	// ExtraNodes is the most nodes that an Extension adds. The engine's scheduler must have room for them.
	ExtraNodes = 32768
	// maxResults bounds the bytes that an Extension's results take, on the devices and again on the host.
	maxResults = 192 << 20
)

// ErrTooLarge means that an Extension cannot take more nodes or results.
var ErrTooLarge = errors.New("the reductions do not fit into the engine's graph")

// An Extender makes one Extension at a time, and keeps their memory until the process ends.
type Extender struct {
	builder *ggml.Builder
	size    int
	stores  []*store
}

// A store has the results of one device end to end, so that they come back in one read.
type store struct {
	memory     ggml.Buffer
	size, used int
	all        *ggml.Tensor // the used part of memory
	copied     []byte
}

// An Extension is a copy of the engine's graph that has more nodes. The engine's allocator finds them
// memory, and keeps each tensor until they have read it.
type Extension struct {
	extender *Extender
	graph    ggml.Graph
	engine   []*ggml.Tensor                  // the engine's nodes
	added    map[*ggml.Tensor][]*ggml.Tensor // by the engine's node that they follow
	own      map[*ggml.Tensor]bool
	inputs   map[*ggml.Tensor]*ggml.Tensor // a copy of each input that they read

	results     []*ggml.Tensor
	resultBytes int
	places      map[*ggml.Tensor]resultPlace
}

type resultPlace struct {
	store        *store
	offset, size int
}

// Extend starts the extension of a graph that has no memory yet. The last one's nodes are gone, but its
// Bytes stay until the next Read.
func (x *Extender) Extend(engine ggml.Graph) *Extension {
	if size := engine.Size() + ExtraNodes; size > x.size {
		if x.builder != nil {
			x.builder.Close()
		}
		x.builder = ggml.NewBuilder(size)
		x.size = size
	}
	e := &Extension{
		extender: x, graph: x.builder.Reset(), engine: engine.Nodes(),
		added: map[*ggml.Tensor][]*ggml.Tensor{}, own: map[*ggml.Tensor]bool{}, inputs: map[*ggml.Tensor]*ggml.Tensor{},
	}
	engine.CopyTo(e.graph)
	// Older builds count on nothing reading their last node, which keeps the allocator from freeing it.
	e.engine[len(e.engine)-1].SetOutput()
	return e
}

// After lets add make the nodes that are to follow one of the engine's. Add may make up to 100.
func (e *Extension) After(node *ggml.Tensor, add func(Nodes)) error {
	const mostAtOnce = 100
	if len(e.own)+mostAtOnce > ExtraNodes || e.resultBytes > maxResults {
		return ErrTooLarge
	}
	before := len(e.graph.Nodes())
	add(Nodes{e.extender.builder, e})
	for _, t := range e.graph.Nodes()[before:] {
		e.added[node] = append(e.added[node], t)
		e.own[t] = true
	}
	return nil
}

// Owns reports whether a node is one that was added.
func (e *Extension) Owns(t *ggml.Tensor) bool { return e.own[t] }

// Alias implements [Placer] for a frozen tensor. The view is of the node that computes it, which therefore
// has one more reader, and is not fused away.
func (e *Extension) Alias(t *ggml.Tensor, offset int, ne, nb [4]int) *ggml.Tensor {
	root := t
	for root.IsView() {
		root = root.Src[0]
	}
	source := root.Live()
	if root.IsInput() { // the scheduler would upload each view of it anew
		if e.inputs[root] == nil {
			e.inputs[root] = e.Work(e.extender.builder.Copy(source))
		}
		source = e.inputs[root]
	}
	return e.extender.builder.View(source, t.Start()-root.Start()+offset, ne, plainStrides(ne, nb))
}

// Reshape implements [Placer].
func (e *Extension) Reshape(t *ggml.Tensor, width int) *ggml.Tensor {
	ne := [4]int{width, t.Ne[0] * t.Columns() / width, 1, 1}
	return e.extender.builder.View(t, 0, ne, plainStrides(ne, [4]int{t.Nb[0], t.Nb[0] * width}))
}

// Work implements [Placer].
func (e *Extension) Work(t *ggml.Tensor) *ggml.Tensor {
	e.graph.Add(t)
	return t
}

// InPlace implements [Placer]. The allocator sees for itself what can run in place.
func (e *Extension) InPlace(t *ggml.Tensor) *ggml.Tensor { return e.Work(t) }

// Result implements [Placer].
func (e *Extension) Result(t *ggml.Tensor) *ggml.Tensor {
	e.results = append(e.results, t)
	e.resultBytes += t.Size()
	return e.Work(t)
}

// Allocate gives the graph to the scheduler, and then moves the results into the stores. It returns the
// engine's nodes in the order that they will run, or nil if there is no room.
func (e *Extension) Allocate(s ggml.Scheduler) []*ggml.Tensor {
	nodes := e.graph.Nodes()[:0]
	for _, t := range e.engine {
		nodes = append(append(nodes, t), e.added[t]...)
	}
	if !s.Allocate(e.graph) || !e.moveResults() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(nodes), e.Owns)
}

func (e *Extension) moveResults() bool {
	x := e.extender
	for _, s := range x.stores {
		s.used = 0
	}
	e.places = make(map[*ggml.Tensor]resultPlace, len(e.results))
	for _, t := range e.results {
		s := x.storeFor(t.Buffer)
		if s == nil {
			return false
		}
		e.places[t] = resultPlace{s, s.used, t.Size()}
		s.used += (t.Size() + widestAlignment - 1) &^ (widestAlignment - 1)
	}
	for _, s := range x.stores {
		if !s.reserve(x.builder) {
			return false
		}
	}
	for t, p := range e.places {
		p.store.memory.Move(t, p.store.all.Data+uintptr(p.offset))
	}
	for t := range e.own {
		if _, moved := e.places[t.ViewSrc]; moved {
			t.Follow()
		}
	}
	return true
}

func (x *Extender) storeFor(b ggml.Buffer) *store {
	if i := slices.IndexFunc(x.stores, func(s *store) bool { return s.memory.IsLike(b) }); i >= 0 {
		return x.stores[i]
	}
	s := &store{memory: b.AllocLike(widestAlignment), size: widestAlignment}
	if s.memory == 0 {
		return nil
	}
	x.stores = append(x.stores, s)
	return s
}

// reserve makes the store's memory as large as what is used.
func (s *store) reserve(b *ggml.Builder) bool {
	if s.used > s.size {
		larger := s.memory.AllocLike(s.used)
		if larger == 0 {
			return false
		}
		s.memory.Close()
		s.memory = larger
		s.size = s.used
	}
	s.all = b.Leaf(ggml.F32, max(1, s.used/4))
	s.memory.Place(s.all, s.memory.Base())
	return true
}

// Read copies the results of the graph, which has just run, from each device.
func (e *Extension) Read() {
	for _, s := range e.extender.stores {
		data := s.all.Bytes(0, s.used, &s.copied)
		if s.memory.IsHost() {
			s.copied = append(s.copied[:0], data...)
		}
	}
}

// Bytes returns a result's values as Read found them. It does not look at t, which may be gone.
func (e *Extension) Bytes(t *ggml.Tensor) []byte {
	p := e.places[t]
	return p.store.copied[p.offset:][:p.size]
}
