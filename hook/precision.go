//go:build cgo

package hook

import "math"

// precisions are the values of ggml_prec that rule out f16.
var precisions = map[int32]string{10: "f32", 15: "bf16"}

// precision returns what a matmul or attention asks of its accumulator, or ""
// for nothing.
func (n *Node) precision() string {
	a := n.Attention
	switch {
	case n.IsMatmul():
		return precisions[n.Param(0)]
	case a == nil:
		return ""
	case a.IsFlash():
		return precisions[n.Param(3)]
	default:
		return a.kq.precision()
	}
}

// AsksForF32 reports whether the node asks for an f32 accumulator.
func (n *Node) AsksForF32() bool { return n.precision() == "f32" }

// attentionScale returns what attention multiplies its scores by, or 0 for any other
// node. FLASH_ATTN_EXT and SOFT_MAX both have it first. JSON has no NaN or inf.
func (n *Node) attentionScale() float32 {
	if n.Attention == nil {
		return 0
	}
	scale := n.FloatParam(0)
	if math.IsNaN(float64(scale)) || math.IsInf(float64(scale), 0) {
		return 0
	}
	return scale
}
