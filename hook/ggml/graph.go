//go:build cgo

package ggml

import (
	"cmp"
	"hash/maphash"
	"slices"
	"unsafe"
)

// A Graph is a struct ggml_cgraph.
type Graph uintptr

// Nodes returns the graph's nodes in the order that they run. The slice is the
// graph's own.
func (g Graph) Nodes() []*Tensor {
	return unsafe.Slice((**Tensor)(c.graphNodes.call(uintptr(g)).pointer()), c.graphLen.call(uintptr(g)).int())
}

// Find returns the graph's first leaf or node with that name, or nil.
func (g Graph) Find(name string) *Tensor {
	return c.graphFind.call(uintptr(g), uintptr(cString(name))).tensor()
}

// Describe returns a hash of where some tensors are, and of all that is known of each but its values.
func Describe(tensors []*Tensor) uint64 {
	var hash maphash.Hash
	hash.SetSeed(describeSeed)
	for _, t := range tensors {
		maphash.WriteComparable(&hash, t.word())
		hash.Write(unsafe.Slice((*byte)(unsafe.Pointer(t)), unsafe.Sizeof(*t)))
	}
	return hash.Sum64()
}

var describeSeed = maphash.MakeSeed()

// CompareCreation orders two tensors of one context by when they were made.
func CompareCreation(a, b *Tensor) int { return cmp.Compare(a.word(), b.word()) }

// Add appends t to the graph, after whatever it needs that is not there yet.
func (g Graph) Add(t *Tensor) { c.expand.call(uintptr(g), t.word()) }

// Size returns how many nodes the graph has room for.
func (g Graph) Size() int { return c.graphSize.call(uintptr(g)).int() }

// CopyTo gives an empty graph that is no smaller the same nodes.
func (g Graph) CopyTo(other Graph) { c.graphCopy.call(uintptr(g), uintptr(other)) }

// A Scheduler is a ggml_backend_sched, which shares a graph out among devices.
type Scheduler uintptr

// Allocate gives the graph's tensors their devices and memory, and may reorder its nodes. The scheduler
// runs that graph until it is given another. It reports whether there was room.
func (s Scheduler) Allocate(g Graph) bool {
	return c.schedulerAllocate.call(uintptr(s), uintptr(g)).bool()
}

// object is struct ggml_object, the header before each tensor and graph in a
// context's memory.
type object struct {
	offset uintptr // of the body, from the start of the context's memory
	size   uintptr
	next   *object
	kind   int32
	_      int32
}

const objectGraph = 1 // GGML_OBJECT_TYPE_GRAPH

// GraphOf returns the graph that node belongs to.
//
// The eval callback is shown one node at a time, yet what to read at a node
// depends on who uses it later, and only the whole graph tells whether every
// matmul was seen. A graph lives in the same context as its nodes, and a
// context is a list of objects, so the graph can be found from any of them.
func GraphOf(node *Tensor) (Graph, bool) {
	header := (*object)(unsafe.Add(unsafe.Pointer(node), -int(unsafe.Sizeof(object{}))))
	start := unsafe.Add(unsafe.Pointer(node), -int(header.offset))
	for o := (*object)(start); o != nil; o = o.next {
		g := Graph(uintptr(start) + o.offset)
		if o.kind == objectGraph && slices.Contains(g.Nodes(), node) {
			return g, true
		}
	}
	return 0, false
}
