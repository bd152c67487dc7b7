// Preloaded, this patches llama.cpp's graph at the matmuls whose weights are in WEIGHTS, a list with
// a comma on each side of every name. It runs the statements in CALLS on each, as a report prints
// them, and scales its input by PRESCALE and its result back.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static void *library(void) { return dlopen("libggml-base.so.0", RTLD_LAZY | RTLD_NOLOAD); }

#define GGML(result, name, ...) ((result (*)(__VA_ARGS__))dlsym(library(), name))
#define ggml_mul_mat_set_prec GGML(void, "ggml_mul_mat_set_prec", void *, int)
#define ggml_scale GGML(void *, "ggml_scale", void *, void *, float)
#define ggml_get_name GGML(const char *, "ggml_get_name", void *)
#define ggml_get_data GGML(void *, "ggml_get_data", void *)
#define original GGML(void *, "ggml_mul_mat", void *, void *, void *)

enum { GGML_PREC_F32 = 10 };

void *ggml_mul_mat(void *context, void *weight, void *input) {
	char name[80];
	snprintf(name, sizeof name, ",%s,", ggml_get_name(weight));
	// Before a weight is loaded, llama.cpp makes a matmul only to ask which backend supports it.
	if (!strstr(WEIGHTS, name) || !ggml_get_data(weight)) {
		return original(context, weight, input);
	}
	if (PRESCALE != 1) {
		input = ggml_scale(context, input, PRESCALE);
	}
	void *cur = original(context, weight, input);
	CALLS
	return PRESCALE != 1 ? ggml_scale(context, cur, 1.0f / PRESCALE) : cur;
}
