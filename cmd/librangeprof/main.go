//go:build cgo

// Librangeprof is the library that rangeprof attach loads into another program.
// Build it with -buildmode=c-shared. Only shim/graphs.c calls it.
package main

// #include <stdbool.h>
// #include <stdint.h>
import "C"

import (
	"runtime/cgo"
	"unsafe"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/attach/inside"
)

func main() {}

// rangeprofReady returns once Go has started, which it does on another thread.
//
//export rangeprofReady
func rangeprofReady() {}

//export rangeprofOpen
func rangeprofOpen(settings, library *C.char, setter unsafe.Pointer) C.uintptr_t {
	return C.uintptr_t(cgo.NewHandle(inside.Open(C.GoString(settings), C.GoString(library), setter)))
}

func watcher(handle C.uintptr_t) *inside.Watcher { return cgo.Handle(handle).Value().(*inside.Watcher) }

//export rangeprofBegin
func rangeprofBegin(handle C.uintptr_t, graph unsafe.Pointer, inParts C.bool) C.bool {
	return C.bool(watcher(handle).Begin(ggml.Graph(graph), bool(inParts)))
}

//export rangeprofWants
func rangeprofWants(handle C.uintptr_t, node unsafe.Pointer) C.bool {
	return C.bool(watcher(handle).Wants((*ggml.Tensor)(node)))
}

//export rangeprofComputed
func rangeprofComputed(handle C.uintptr_t, node unsafe.Pointer) {
	watcher(handle).Computed((*ggml.Tensor)(node))
}

//export rangeprofNext
func rangeprofNext(handle C.uintptr_t, part unsafe.Pointer) C.bool {
	return C.bool(watcher(handle).Next((*ggml.GraphView)(part)))
}

//export rangeprofFlush
func rangeprofFlush(handle C.uintptr_t) { watcher(handle).Flush() }

//export rangeprofEnd
func rangeprofEnd(handle C.uintptr_t, status C.int) { watcher(handle).End(int(status)) }

//export rangeprofClose
func rangeprofClose(handle C.uintptr_t) {
	watcher(handle).Close()
	cgo.Handle(handle).Delete()
}
