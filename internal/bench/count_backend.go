//go:build linux && cgo

package main

/*
static inline int forward(void *f, void *backend, void *graph) { return ((int (*)(void *, void *))f)(backend, graph); }
*/
import "C"

import (
	"fmt"
	"os"
	"sync"
	"unsafe"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/child"
)

// countVariable is set in a child whose graphs are counted.
const countVariable = "RANGEPROF_BENCH_COUNTS"

var (
	counts  = os.Getenv(countVariable) != ""
	counted count // since the batch began
	compute = sync.OnceValue(func() unsafe.Pointer { return ggml.Symbol("ggml_backend_graph_compute_async") })
)

// Every graph that a backend gets, the engine's or the hook's, passes through this function of ggml's.
// It tells the parent each batch's count when the next begins.
//
//export ggml_backend_graph_compute_async
func ggml_backend_graph_compute_async(backend, graph unsafe.Pointer) C.int {
	if counts {
		countGraph(ggml.Graph(graph))
	}
	return C.forward(compute(), backend, graph)
}

func countGraph(g ggml.Graph) {
	for _, n := range g.Nodes() {
		if n.Op() == "GET_ROWS" && n.Src[0].Name() == "token_embd.weight" {
			child.Notify(fmt.Sprint(counted.graphs, " ", counted.bytes))
			counted = count{}
		}
		counted.bytes += float64(movedBy(n))
	}
	counted.graphs++
}

// movedBy returns the bytes that a node reads and writes.
func movedBy(n *ggml.Tensor) int {
	switch {
	case !n.Runs() || n.IsView() || n.Op() == "NONE":
		return 0
	case n.Op() == "GET_ROWS":
		return 2 * n.Size()
	}
	moved := n.Size()
	for _, source := range n.Src {
		if source != nil && source != n {
			moved += source.Type.Bytes(source.Ne[0]) * source.Columns()
		}
	}
	return moved
}
