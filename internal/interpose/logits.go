//go:build cgo

package interpose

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
	skipping  atomic.Bool
	getTensor = sync.OnceValue(func() unsafe.Pointer { return ggml.Symbol("ggml_backend_tensor_get_async") })
)

// SkipLogits says whether the following batches leave their logits on the device. Seeing every token at
// output.weight means asking for every token's logits, and llama.cpp then copies them all to the host:
// over 1 GB a batch, which on a GPU costs about as much as the whole hook.
func SkipLogits(skip bool) { skipping.Store(skip) }

//export ggml_backend_tensor_get_async
func ggml_backend_tensor_get_async(backend, tensor, data unsafe.Pointer, offset, size C.size_t) {
	if skipping.Load() && (*ggml.Tensor)(tensor).Name() == "result_output" {
		return
	}
	C.forward(getTensor(), backend, tensor, data, offset, size)
}
