// A library to preload, which makes any GPU behave in two ways like another.
//
// It writes zeros after a quantized tensor that owns its memory, up to a whole row of
// 512 elements, as CUDA's init_tensor does. And it names the GPU $FAKE_GPU_NAME.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

#include "ggml-backend.h"

static const char *name(ggml_backend_dev_t device) { return getenv("FAKE_GPU_NAME"); }

static void pad(struct ggml_tensor *t) {
	static const char zeros[4096];
	struct ggml_tensor padding = {.type = GGML_TYPE_I8, .buffer = t->buffer, .data = (char *)t->data + ggml_nbytes(t)};
	size_t size = ggml_row_size(t->type, (512 - t->ne[0] % 512) % 512);
	padding.ne[0] = padding.nb[1] = padding.nb[2] = padding.nb[3] = size;
	padding.nb[0] = padding.ne[1] = padding.ne[2] = padding.ne[3] = 1;
	ggml_backend_tensor_set(&padding, zeros, 0, size);
}

enum ggml_status ggml_backend_buffer_init_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *t) {
	if (!ggml_backend_buffer_is_host(buffer)) {
		if (getenv("FAKE_GPU_NAME")) { // a device starts with its get_name
			*(void **)ggml_backend_buft_get_device(ggml_backend_buffer_get_type(buffer)) = name;
		}
		if (getenv("FAKE_GPU_SETS")) {
			putenv(getenv("FAKE_GPU_SETS"));
		}
		// The engine's own tensors have names, and room for their padding.
		if (ggml_is_quantized(t->type) && !t->view_src && !t->name[0]) {
			pad(t);
		}
	}
	__typeof__(ggml_backend_buffer_init_tensor) *f = dlsym(RTLD_NEXT, "ggml_backend_buffer_init_tensor");
	return f(buffer, t);
}
