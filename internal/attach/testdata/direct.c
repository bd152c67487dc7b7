// Runs two matmuls with no scheduler, twice, in the way that its argument names, and
// prints their result. The second argument is the scale of the input.
//
// The first weight doubles its input and the second halves it. Column c of the input
// has one element of (c + 1) * scale. Between them is a square, which runs in place.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"

enum { WIDTH = 64, COLUMNS = 3, ROUNDS = 2 };

static const char *way;
static bool is(const char *name) { return strcmp(way, name) == 0; }

static void set(struct ggml_tensor *t, const float *values) {
	if (t->buffer) {
		ggml_backend_tensor_set(t, values, 0, ggml_nbytes(t));
	} else {
		memcpy(t->data, values, ggml_nbytes(t));
	}
}

static void set_diagonal(struct ggml_tensor *t, float value) {
	float values[WIDTH * WIDTH] = {0};
	for (int i = 0; i < WIDTH; i++) {
		values[i * WIDTH + i] = value;
	}
	set(t, values);
}

static int compute(ggml_backend_t backend, struct ggml_context *context, struct ggml_cgraph *graph) {
	if (is("sync") || is("gpu")) {
		return ggml_backend_graph_compute(backend, graph);
	}
	if (is("async")) {
		int status = ggml_backend_graph_compute_async(backend, graph);
		ggml_backend_synchronize(backend);
		return status;
	}
	if (is("plan")) {
		ggml_backend_graph_plan_t plan = ggml_backend_graph_plan_create(backend, graph);
		int status = ggml_backend_graph_plan_compute(backend, plan);
		ggml_backend_graph_plan_free(backend, plan);
		return status;
	}
	if (is("context")) {
		return ggml_graph_compute_with_ctx(context, graph, 2);
	}
	struct ggml_cplan plan = ggml_graph_plan(graph, 1, NULL);
	plan.work_data = malloc(plan.work_size);
	if (is("address")) { // as Python's ctypes does
		__typeof__(ggml_graph_compute) *f = dlsym(dlopen("libggml-cpu.so", RTLD_NOW), "ggml_graph_compute");
		return f(graph, &plan);
	}
	return ggml_graph_compute(graph, &plan);
}

int main(int argc, char **argv) {
	way = argv[1];
	ggml_backend_t backend = NULL;
	if (is("sync") || is("async") || is("plan") || is("gpu")) {
		backend = is("gpu") ? ggml_backend_dev_init(ggml_backend_dev_get(0), NULL) : ggml_backend_cpu_init();
	}
	struct ggml_init_params params = {.mem_size = 1 << 20, .no_alloc = backend != NULL};
	struct ggml_context *inputs = ggml_init(params), *context = ggml_init(params);
	struct ggml_tensor *up = ggml_set_name(ggml_new_tensor_2d(inputs, GGML_TYPE_F32, WIDTH, WIDTH), "up.weight");
	struct ggml_tensor *down = ggml_set_name(ggml_new_tensor_2d(inputs, GGML_TYPE_F32, WIDTH, WIDTH), "down.weight");
	struct ggml_tensor *x = ggml_new_tensor_2d(inputs, GGML_TYPE_F32, WIDTH, COLUMNS);
	struct ggml_tensor *y = ggml_mul_mat(context, down, ggml_sqr_inplace(context, ggml_mul_mat(context, up, x)));
	y = ggml_neg_inplace(context, y);
	struct ggml_cgraph *graph = ggml_new_graph(context);
	ggml_build_forward_expand(graph, y);
	if (backend) {
		ggml_backend_alloc_ctx_tensors(inputs, backend);
		ggml_gallocr_alloc_graph(ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend)), graph);
	}
	set_diagonal(up, 2);
	set_diagonal(down, 0.5);
	float values[WIDTH * COLUMNS] = {0};
	for (int c = 0; c < COLUMNS; c++) {
		values[c * WIDTH + c] = (c + 1) * atof(argv[2]);
	}
	set(x, values);
	for (int round = 0; round < ROUNDS; round++) {
		if (compute(backend, context, graph) != GGML_STATUS_SUCCESS) {
			return 1;
		}
	}
	if (backend) {
		ggml_backend_tensor_get(y, values, 0, sizeof values);
	} else {
		memcpy(values, y->data, sizeof values);
	}
	printf("%g %g %g\n", values[0], values[WIDTH + 1], values[2 * WIDTH + 2]);
	ggml_backend_free(backend);
	return 0;
}
