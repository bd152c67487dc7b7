//go:build cgo

package ggml

import "unsafe"

// Type is an element type. The numbers are part of GGUF, so they do not move.
type Type int32

// The types that rangeprof itself reads or makes.
const (
	F32  Type = 0
	F16  Type = 1
	I32  Type = 26
	BF16 Type = 30
)

// CacheType returns the engine's type of that name, if the engine can write and read it.
func CacheType(name string) (Type, bool) {
	for _, t := range []Type{F32, F16, BF16} {
		if t.String() == name {
			return t, true
		}
	}
	// ggml does not say how many types it has, and aborts on a number past its last. But it
	// exports functions named after each, and then the search is sure to end.
	if !library.lookup("quantize_"+name).present() || !library.lookup("dequantize_row_"+name).present() {
		return 0, false
	}
	t := F32
	for t.String() != name {
		t++
	}
	return t, t.Decodes() && t.traits().fromFloat.present()
}

// String returns ggml's name for the type, such as q4_K.
func (t Type) String() string { return c.typeName.call(uintptr(t)).string() }

// IsFloat reports whether the type is f32, f16 or bf16.
func (t Type) IsFloat() bool { return t == F32 || t == F16 || t == BF16 }

// IsInteger reports whether the type is I8, I16, I32 or I64.
func (t Type) IsInteger() bool { return t >= I32-2 && t <= I32+1 }

// BlockLen returns how many elements are stored together: 1 unless quantized.
func (t Type) BlockLen() int {
	if t.IsFloat() {
		return 1
	}
	return int(c.blockSize.call(uintptr(t)))
}

// Bytes returns the size of n consecutive elements.
func (t Type) Bytes(n int) int {
	switch t {
	case F32, I32:
		return 4 * n
	case F16, BF16:
		return 2 * n
	}
	return n / t.BlockLen() * int(c.typeSize.call(uintptr(t)))
}

// Bits returns how many an element takes, with its share of a block's scales.
func (t Type) Bits() float64 { return float64(8*t.Bytes(t.BlockLen())) / float64(t.BlockLen()) }

// traits is the start of struct ggml_type_traits.
type traits struct {
	_         uintptr // type_name
	blockLen  int
	_         int // blck_size_interleave
	blockSize int
	_         bool // is_quantized
	toFloat   function
	fromFloat function
}

func (t Type) traits() *traits { return (*traits)(c.typeTraits.call(uintptr(t)).pointer()) }

// Decodes reports whether Decode can read the type.
func (t Type) Decodes() bool { return t == F32 || t.traits().toFloat.present() }

// Decode fills dst from consecutive elements, with ggml's own conversion.
func (t Type) Decode(dst []float32, src []byte) {
	src = src[:t.Bytes(len(dst))]
	if t == F32 {
		copy(dst, Elements[float32](src))
		return
	}
	t.traits().toFloat.call(uintptr(unsafe.Pointer(&src[0])), uintptr(unsafe.Pointer(&dst[0])), uintptr(len(dst)))
}

// Encode returns whole blocks of values as the type stores them, with ggml's own
// conversion. It reports false for a type that has none.
func (t Type) Encode(values []float32) ([]byte, bool) {
	convert := t.traits().fromFloat
	if !convert.present() {
		return nil, false
	}
	data := make([]byte, t.Bytes(len(values)))
	convert.call(uintptr(unsafe.Pointer(&values[0])), uintptr(unsafe.Pointer(&data[0])), uintptr(len(values)))
	return data, true
}
