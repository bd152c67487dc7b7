// Runs one operation that is no plain matmul, which its argument names. The input has
// ones but for a single element of 4e5, and every weight is 1/1024.

#include <math.h>
#include <string.h>

#include "ggml-cpu.h"

static struct ggml_context *context;

static struct ggml_tensor *filled(enum ggml_type type, const char *name, float value, const int64_t ne[4]) {
	return ggml_set_f32(ggml_set_name(ggml_new_tensor(context, type, 4, ne), name), value);
}

static struct ggml_tensor *kernel(const int64_t ne[4]) { return filled(GGML_TYPE_F16, "conv.weight", 1. / 1024, ne); }

static void unseen(struct ggml_tensor *result, const struct ggml_tensor *x, int thread, int threads, void *data) {}

int main(int argc, char **argv) {
	context = ggml_init((struct ggml_init_params){.mem_size = 64 << 20});
	// As an image it is 8 by 6 with 4 channels, and as a volume it has a depth of 2 and 2 channels.
	struct ggml_tensor *x = filled(GGML_TYPE_F32, "x", 1, (int64_t[]){8, 6, 4, 1}), *y = NULL;
	ggml_set_f32_nd(x, 4, 1, 3, 0, 4e5);
	const char *name = argv[1];
	if (!strcmp(name, "im2col")) {
		y = ggml_conv_2d(context, kernel((int64_t[]){3, 2, 4, 5}), x, 2, 1, 1, 0, 1, 2);
	} else if (!strcmp(name, "im2col_3d")) {
		y = ggml_conv_3d(context, kernel((int64_t[]){2, 2, 2, 2 * 5}), ggml_reshape_4d(context, x, 8, 6, 2, 2), 2,
			1, 2, 1, 0, 0, 0, 1, 1, 1);
	} else if (!strcmp(name, "direct")) {
		struct ggml_tensor *weights = filled(GGML_TYPE_F32, "conv.weight", 1. / 1024, (int64_t[]){3, 3, 4, 5});
		y = ggml_conv_2d_direct(context, weights, x, 1, 1, 0, 0, 1, 1);
	} else if (!strcmp(name, "custom")) {
		y = ggml_map_custom1(context, x, unseen, 1, NULL);
	} else { // a cast whose result no matmul reads, of 4e5 or of a mask's -inf
		ggml_set_f32_nd(x, 4, 1, 3, 0, strcmp(name, "cast") ? -INFINITY : 4e5);
		y = ggml_cast(context, x, GGML_TYPE_F16);
	}
	struct ggml_cgraph *graph = ggml_new_graph(context);
	ggml_build_forward_expand(graph, y);
	struct ggml_tensor *ones = filled(GGML_TYPE_F32, "ones", 1, (int64_t[]){32, 2, 1, 1});
	struct ggml_tensor *head = filled(GGML_TYPE_F32, "output.weight", 1, (int64_t[]){32, 2, 1, 1});
	ggml_build_forward_expand(graph, ggml_mul_mat(context, head, ones));
	return ggml_graph_compute_with_ctx(context, graph, 1);
}
