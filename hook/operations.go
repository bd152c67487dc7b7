//go:build cgo

package hook

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// A multiplier is an operation that multiplies and adds up, as a matmul does.
type multiplier struct {
	inputs []int // the sources that are recorded as its input
	// result says whether that is recorded. It is not where it is mostly a mask, or
	// a recurrence's output and state in one, which no backend narrows.
	result bool
}

// multipliers has them by the names of ggml_op_name.
var multipliers = map[string]multiplier{
	"CONV_2D":           {inputs: []int{1}, result: true},
	"CONV_2D_DW":        {inputs: []int{1}, result: true},
	"CONV_3D":           {inputs: []int{1}, result: true},
	"CONV_TRANSPOSE_1D": {inputs: []int{1}, result: true},
	"CONV_TRANSPOSE_2D": {inputs: []int{1}, result: true},
	"OUT_PROD":          {inputs: []int{0, 1}, result: true},
	"LIGHTNING_INDEXER": {inputs: []int{0, 1}},    // Q and K
	"SSM_SCAN":          {inputs: []int{1, 4, 5}}, // x, B and C
	"GATED_DELTA_NET":   {inputs: []int{0, 1, 2}}, // Q, K and V, as in those below
	"GATED_LINEAR_ATTN": {inputs: []int{0, 1, 2}},
	"RWKV_WKV6":         {inputs: []int{0, 1, 2}},
	"RWKV_WKV7":         {inputs: []int{0, 2, 3}},
}

// plainOps are the other operations that ggml has had since b5649, besides matmuls
// and attention. They move values or work on them in f32, on every backend.
var plainOps = strings.Fields(`
	NONE VIEW RESHAPE PERMUTE TRANSPOSE DUP CPY CONT SET SET_ROWS GET_ROWS CONCAT REPEAT PAD PAD_REFLECT_1D ROLL
	FILL TRI DIAG DIAG_MASK_INF DIAG_MASK_ZERO ARANGE ARGSORT ARGMAX TOP_K TOP_K_MASK COUNT_EQUAL SLEEP
	IM2COL IM2COL_3D COL2IM_1D POOL_1D POOL_2D UPSCALE WIN_PART WIN_UNPART GET_REL_POS ADD_REL_POS
	ADD ADD1 ADD_ID ACC SUB MUL DIV SQR SQRT LOG SIN COS SCALE CLAMP UNARY GLU LEAKY_RELU SUM SUM_ROWS CUMSUM MEAN
	NORM RMS_NORM GROUP_NORM L2_NORM SOFT_MAX ROPE TIMESTEP_EMBEDDING
	SSM_CONV SOLVE_TRI DSV4_HC_COMB DSV4_HC_PRE DSV4_HC_POST
	REPEAT_BACK SILU_BACK SIGMOID_BACK RMS_NORM_BACK GET_ROWS_BACK SOFT_MAX_BACK ROPE_BACK IM2COL_BACK POOL_2D_BACK
	CROSS_ENTROPY_LOSS CROSS_ENTROPY_LOSS_BACK OPT_STEP_ADAMW OPT_STEP_SGD`)

var isPlainOp = func() map[string]bool {
	set := map[string]bool{}
	for _, op := range plainOps {
		set[op] = true
	}
	return set
}()

// IsPlainOp reports whether an operation is known to multiply nothing in f16. A
// graph with any other has something to record, or leaves a gap.
func IsPlainOp(op string) bool { return isPlainOp[op] }

func (n *Node) isMultiplier() bool {
	_, listed := multipliers[n.Op()]
	return listed && n.Runs()
}

var normOps = []string{"RMS_NORM", "NORM", "GROUP_NORM", "L2_NORM"}

func (n *Node) isNorm() bool { return slices.Contains(normOps, n.Op()) && n.Runs() }

// watchMultiplier records a row for each token of each operand, that of its worst head.
func (r *Recorder) watchMultiplier(n *Node) {
	site := r.ledger.site(n)
	op := multipliers[n.Op()]
	r.noteWeightRange(n, site, 0)
	for _, i := range op.inputs {
		t := n.Src[i]
		switch {
		case n.graph.isWeight(n.Source(i)):
		case n.graph.isCastInto(storageOf(n.Source(i))): // it is measured at the cast
		case !t.Type.IsFloat():
			r.ledger.gap(site.name, profile.Input, "its activation is "+t.Type.String())
		default:
			r.record(n, n, site, profile.Input, n.measure(t), findTokenAxis(t, n.Batch(), false))
		}
	}
	if op.result && r.records(profile.Output) {
		r.record(n, n, site, profile.Output, n.measure(n.Tensor), findTokenAxis(n.Tensor, n.Batch(), false))
	}
}

// noteUnknown makes a gap of an operation that rangeprof has never heard of, or
// whose code is the program's own. It may multiply, as some forks' fused ones do.
func (r *Recorder) noteUnknown(n *Node) {
	if n.Runs() && !IsPlainOp(n.Op()) {
		reason := fmt.Sprintf("the engine runs the operation %s, which rangeprof does not know and cannot read", n.Op())
		r.ledger.gap("", profile.Input, reason)
	}
}
