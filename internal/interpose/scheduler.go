//go:build cgo

package interpose

/*
#include <stdbool.h>
#include <stddef.h>

static inline void *forward_new(void *f, void *backends, void *types, int n, size_t size, bool parallel, bool offload) {
	return ((void *(*)(void *, void *, int, size_t, bool, bool))f)(backends, types, n, size, parallel, offload);
}
*/
import "C"

import (
	"unsafe"

	"github.com/rangeprof/rangeprof/hook/ggml"
)

// An Allocator is given each graph that the engine builds, before it has memory. It must call
// [ggml.Scheduler.Allocate] with that graph or a larger one, and return the result.
type Allocator func(ggml.Scheduler, ggml.Graph) bool

// These are used only by the thread that drives the engine.
var (
	allocate   Allocator = ggml.Scheduler.Allocate
	extraNodes int
)

// MakeRoom makes the schedulers of later contexts take graphs with so many nodes more.
func MakeRoom(nodes int) { extraNodes = nodes }

// Allocate sets the Allocator.
func Allocate(a Allocator) { allocate = a }

//export ggml_backend_sched_new
func ggml_backend_sched_new(
	backends, types unsafe.Pointer, n C.int, size C.size_t, parallel, offload C.bool,
) unsafe.Pointer {
	size += C.size_t(extraNodes)
	return C.forward_new(ggml.Symbol("ggml_backend_sched_new"), backends, types, n, size, parallel, offload)
}

//export ggml_backend_sched_alloc_graph
func ggml_backend_sched_alloc_graph(scheduler, graph unsafe.Pointer) C.bool {
	return C.bool(allocate(ggml.Scheduler(scheduler), ggml.Graph(graph)))
}
