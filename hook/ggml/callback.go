//go:build cgo

package ggml

/*
#include <stdbool.h>
#include <stdint.h>

extern bool rangeprofEval(void *tensor, bool ask, uintptr_t handle);
extern bool rangeprofLoading(float progress, uintptr_t handle);
*/
import "C"

import (
	"runtime/cgo"
	"unsafe"
)

// A Callback is shown the nodes of each graph as the engine runs it.
type Callback interface {
	// Wants is called before the node runs, and perhaps before earlier nodes
	// have. Each yes makes the engine stop and wait for its device.
	Wants(node *Tensor) bool
	// Computed is called after a wanted node has run.
	Computed(node *Tensor)
}

//export rangeprofEval
func rangeprofEval(tensor unsafe.Pointer, ask C.bool, handle C.uintptr_t) C.bool {
	callback := cgo.Handle(handle).Value().(Callback)
	if ask {
		return C.bool(callback.Wants((*Tensor)(tensor)))
	}
	callback.Computed((*Tensor)(tensor))
	// False would not cancel the graph: it would skip the rest of the split.
	return true
}

//export rangeprofLoading
func rangeprofLoading(_ C.float, handle C.uintptr_t) C.bool {
	*cgo.Handle(handle).Value().(*bool) = true
	return true
}

func evalAddress() uint64    { return uint64(uintptr(C.rangeprofEval)) }
func loadingAddress() uint64 { return uint64(uintptr(C.rangeprofLoading)) }
