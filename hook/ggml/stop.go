//go:build cgo

package ggml

import (
	"errors"
	"regexp"
	"unsafe"
)

// cudaDevice matches the devices of ggml-cuda, which is also built for HIP and MUSA.
var cudaDevice = regexp.MustCompile(`^(CUDA|ROCm|MUSA)\d`)

// isOne matches what atoi reads as 1.
var isOne = regexp.MustCompile(`^\s*\+?0*1(\D|$)`)

// CheckStoppable returns an error if stopping the graph at a node could change its
// results, or abort it.
func (g Graph) CheckStoppable() error {
	streams := isOne.MatchString(getenv("GGML_CUDA_GRAPH_OPT"))
	var last Buffer
	for _, n := range g.Nodes() {
		if n.Buffer == last {
			continue
		}
		last = n.Buffer
		// Each device has a part of a matmul's sum, and they are added up only if
		// another node follows in the same call.
		if n.Buffer.isTensorParallel() {
			return errors.New("a graph that is split by tensor cannot be stopped without changing its results; " +
				"run with -sm layer or -sm none")
		}
		// A call that ends between a fork and its join leaves the backend on a side stream.
		if d := n.Buffer.Device(); streams && d != 0 && cudaDevice.MatchString(d.Name()) {
			return errors.New("a graph that is spread over CUDA streams cannot be stopped; " +
				"run without GGML_CUDA_GRAPH_OPT=1")
		}
	}
	return nil
}

// graphHeader is struct ggml_cgraph, as far as a view of a graph takes it over. Later
// builds end it with a uid, by which a backend would take the view for the whole.
type graphHeader struct {
	size, nodeCount, leafCount int32
	nodes                      uintptr
	grads, gradAccs, leafs     uintptr
	// The counts of uses and their hash set let a backend fuse nodes. Builds that
	// count no uses have one word less.
	shared [5]uintptr
}

// A GraphView is the memory for a struct ggml_cgraph that has some of another's nodes.
// ggml_graph_view makes one, but is not exported by every build.
type GraphView struct {
	graphHeader
	_ [256 - unsafe.Sizeof(graphHeader{})]byte
}

// graphHeaderSize is the loaded build's sizeof(struct ggml_cgraph), or 0 if that is not
// laid out as expected.
var graphHeaderSize int

// measureHeader goes by a new graph, whose list of nodes follows its header.
func measureHeader(g Graph) int {
	header := (*graphHeader)(word(g).pointer())
	nodes := g.Nodes()
	size := int(uintptr(unsafe.Pointer(&nodes[0])) - uintptr(g))
	const withoutUses, withUID = 80, 96
	if size < withoutUses || size > withUID || int(header.nodeCount) != len(nodes) ||
		header.nodes != uintptr(g)+uintptr(size) || header.leafs != header.nodes+8*uintptr(header.size) {
		return 0
	}
	return size
}

// CheckViews returns an error if [Graph.View] cannot be used with this build.
func CheckViews() error {
	if graphHeaderSize == 0 {
		return unsupported("ggml_cgraph is not laid out as in ggml")
	}
	return nil
}

// View makes view the graph of g's nodes from first up to end.
func (g Graph) View(view *GraphView, first, end int) {
	*view = GraphView{}
	own := unsafe.Slice((*byte)(unsafe.Pointer(view)), unsafe.Sizeof(graphHeader{}))
	copy(own, unsafe.Slice((*byte)(word(g).pointer()), graphHeaderSize))
	view.graphHeader = graphHeader{
		nodeCount: int32(end - first),
		nodes:     view.nodes + 8*uintptr(first),
		shared:    view.shared,
	}
}
