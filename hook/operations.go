//go:build cgo

package hook

import (
	"slices"
	"strings"
)

// A matmulLike is an operation that multiplies and adds up, as a matmul does.
type matmulLike struct {
	inputs []int // the sources that are recorded as its input
	// result says whether that is recorded. It is not where it is mostly a mask, or
	// a recurrence's output and state in one, which no backend narrows.
	result bool
	// recurrent says that it carries a state, and likeOutput which source has the shape of its output.
	recurrent  bool
	likeOutput int
}

// matmulLikeOps has them by the names of ggml_op_name.
var matmulLikeOps = map[string]matmulLike{
	"CONV_2D":           {inputs: []int{1}, result: true},
	"CONV_2D_DW":        {inputs: []int{1}, result: true},
	"CONV_3D":           {inputs: []int{1}, result: true},
	"CONV_TRANSPOSE_1D": {inputs: []int{1}, result: true},
	"CONV_TRANSPOSE_2D": {inputs: []int{1}, result: true},
	"OUT_PROD":          {inputs: []int{0, 1}, result: true},
	"LIGHTNING_INDEXER": {inputs: []int{0, 1}},                                    // Q and K
	"SSM_SCAN":          {inputs: []int{1, 4, 5}, recurrent: true, likeOutput: 1}, // x, B and C
	"GATED_DELTA_NET":   {inputs: []int{0, 1, 2}, recurrent: true, likeOutput: 2}, // Q, K and V, as in those below
	"GATED_LINEAR_ATTN": {inputs: []int{0, 1, 2}, recurrent: true},
	"RWKV_WKV6":         {inputs: []int{0, 1, 2}, recurrent: true},
	"RWKV_WKV7":         {inputs: []int{0, 2, 3}, recurrent: true},
}

// plainOps are the other operations that ggml has had since b5649, besides matmuls
// and attention. They move values or work on them in f32, on every backend.
var plainOps = setOf(`
	NONE VIEW RESHAPE PERMUTE TRANSPOSE DUP CPY CONT SET SET_ROWS GET_ROWS CONCAT REPEAT PAD PAD_REFLECT_1D ROLL
	FILL TRI DIAG DIAG_MASK_INF DIAG_MASK_ZERO ARANGE ARGSORT ARGMAX TOP_K TOP_K_MASK COUNT_EQUAL SLEEP
	IM2COL IM2COL_3D COL2IM_1D POOL_1D POOL_2D UPSCALE WIN_PART WIN_UNPART GET_REL_POS ADD_REL_POS
	ADD ADD1 ADD_ID ACC SUB MUL DIV SQR SQRT LOG SIN COS SCALE CLAMP UNARY GLU LEAKY_RELU SUM SUM_ROWS CUMSUM MEAN
	NORM RMS_NORM GROUP_NORM L2_NORM SOFT_MAX ROPE TIMESTEP_EMBEDDING
	SSM_CONV SOLVE_TRI DSV4_HC_COMB DSV4_HC_PRE DSV4_HC_POST
	REPEAT_BACK SILU_BACK SIGMOID_BACK RMS_NORM_BACK GET_ROWS_BACK SOFT_MAX_BACK ROPE_BACK IM2COL_BACK POOL_2D_BACK
	CROSS_ENTROPY_LOSS CROSS_ENTROPY_LOSS_BACK OPT_STEP_ADAMW OPT_STEP_SGD`)

func setOf(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

// IsPlainOp reports whether an operation is known to multiply nothing in f16. A
// graph with any other has something to record, or leaves a gap.
func IsPlainOp(op string) bool { return plainOps[op] }

func (n *Node) isMatmulLike() bool {
	_, listed := matmulLikeOps[n.Op()]
	return listed && n.Runs()
}

var normOps = []string{"RMS_NORM", "NORM", "GROUP_NORM", "L2_NORM"}

func (n *Node) isNorm() bool { return slices.Contains(normOps, n.Op()) && n.Runs() }
