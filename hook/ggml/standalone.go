//go:build cgo

package ggml

import (
	"errors"
	"slices"
	"sync"
	"unsafe"
)

// standalone holds the functions that make and run a matmul with no model.
var standalone struct {
	quantize     function `c:"ggml_quantize_chunk"`
	mulMatID     function `c:"ggml_mul_mat_id"`
	flashAttn    function `c:"ggml_flash_attn_ext"`
	allocContext function `c:"ggml_backend_alloc_ctx_tensors"`
}

// LoadStandalone readies the functions of this file, after [Load].
var LoadStandalone = sync.OnceValue(func() error { return bind(&standalone) })

// Is reports whether the engine can make and read weights of the type, and
// knows it by this name. ggml does not say how many types it has, and aborts on
// a number past its last, but it exports a function named after each.
func (t Type) Is(name string) bool {
	return t.IsFloat() || library.lookup("quantize_"+name).present() && t.String() == name && t.Decodes()
}

// Quantize returns rows of k values as the type stores them.
func (t Type) Quantize(values []float32, k int) []byte {
	data := make([]byte, t.Bytes(len(values)))
	importance := slices.Repeat([]float32{1}, k) // some types insist on one
	standalone.quantize.call(uintptr(t), uintptr(unsafe.Pointer(&values[0])), uintptr(unsafe.Pointer(&data[0])),
		0, uintptr(len(values)/k), uintptr(k), uintptr(unsafe.Pointer(&importance[0])))
	return data
}

// MulMatID returns the MUL_MAT_ID of each token's experts and its activation.
func (b *Builder) MulMatID(experts, activation, ids *Tensor) *Tensor {
	return standalone.mulMatID.call(b.context, experts.word(), activation.word(), ids.word()).tensor()
}

// FlashAttention returns softmax(scale·Q·K + mask)·V.
func (b *Builder) FlashAttention(q, k, v, mask *Tensor, scale float32) *Tensor {
	t := standalone.flashAttn.callFloats(scale, 0, b.context, q.word(), k.word(), v.word(), mask.word()).tensor()
	// A call passes two floats. The third, logit_softcap, is only stored here.
	t.params[2] = 0
	return t
}

// AccumulateInF32 asks a matmul or an attention for GGML_PREC_F32. The
// functions that do so have changed names, but not where they store it.
func (t *Tensor) AccumulateInF32() {
	const precisionF32, attentionParam = 10, 3
	if t.Op() == "FLASH_ATTN_EXT" {
		t.params[attentionParam] = precisionF32
	} else {
		t.params[0] = precisionF32
	}
}

// Alloc gives every tensor of the builder its memory, in one new buffer.
func (b *Builder) Alloc(on Backend) (Buffer, error) {
	buffer := Buffer(standalone.allocContext.call(b.context, uintptr(on)))
	if buffer == 0 {
		return 0, errors.New("the device has no room for the tensors")
	}
	return buffer, nil
}
