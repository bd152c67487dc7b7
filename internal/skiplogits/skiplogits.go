//go:build cgo

// Package skiplogits stops llama.cpp from copying logits that nothing reads.
//
// Seeing every token at output.weight means asking for every token's logits,
// and llama.cpp then copies them all to the host: over 1 GB a batch, which on a
// GPU costs about as much as the whole hook. Its API cannot turn that off. So
// this package defines the function that makes the copy. Where the dynamic
// linker prefers the program's definition, as on Linux, the copy can be
// skipped. Elsewhere this is never called, and only the time is lost.
package skiplogits

/*
#include <stddef.h>

static inline void forward(void *f, void *backend, void *tensor, void *data, size_t offset, size_t size) {
	((void (*)(void *, void *, void *, size_t, size_t))f)(backend, tensor, data, offset, size);
}
*/
import "C"

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/rangeprof/rangeprof/hook/ggml"
)

var (
	skipping atomic.Bool
	original = sync.OnceValue(func() unsafe.Pointer { return ggml.Symbol("ggml_backend_tensor_get_async") })
)

// Set says whether to skip the copy for the following batches.
func Set(skip bool) { skipping.Store(skip) }

//export ggml_backend_tensor_get_async
func ggml_backend_tensor_get_async(backend, tensor, data unsafe.Pointer, offset, size C.size_t) {
	if skipping.Load() && (*ggml.Tensor)(tensor).Name() == "result_output" {
		return
	}
	C.forward(original(), backend, tensor, data, offset, size)
}
