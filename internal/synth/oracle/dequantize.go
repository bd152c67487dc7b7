package oracle

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// Dequantize returns the values in data, which is whole blocks of one of the
// types that package synth writes. It panics on any other type.
func Dequantize(t gguf.Type, data []byte) []float64 {
	element, ok := decoders[t]
	if !ok {
		panic("oracle: cannot dequantize " + t.String())
	}
	elements, size := t.Block()
	values := make([]float64, 0, int64(len(data))/size*elements)
	for block := range slices.Chunk(data, int(size)) {
		for i := range int(elements) {
			values = append(values, element(block, i))
		}
	}
	return values
}

// decoders return element i of a block, laid out as in ggml-common.h.
var decoders = map[gguf.Type]func(b []byte, i int) float64{
	gguf.F32: func(b []byte, _ int) float64 { return float64(math.Float32frombits(binary.LittleEndian.Uint32(b))) },
	gguf.F16: func(b []byte, _ int) float64 { return half(b) },
	gguf.BF16: func(b []byte, _ int) float64 {
		return float64(math.Float32frombits(uint32(binary.LittleEndian.Uint16(b)) << 16))
	},
	gguf.Q8_0: func(b []byte, i int) float64 { return half(b) * float64(int8(b[2+i])) },
	gguf.Q4_0: func(b []byte, i int) float64 { return half(b) * (nibble(b[2:18], i) - 8) },
	gguf.Q4_1: func(b []byte, i int) float64 { return half(b)*nibble(b[4:20], i) + half(b[2:]) },
	gguf.Q4_K: q4K,
}

func half(b []byte) float64 {
	return float64(float16.Frombits(binary.LittleEndian.Uint16(b)).Float32())
}

// nibble counts through the low halves of b, then through the high ones.
func nibble(b []byte, i int) float64 { return float64(b[i%len(b)] >> (i / len(b) * 4) & 15) }

func q4K(b []byte, i int) float64 {
	packed := b[4:16]
	group := i / 32
	step, minimum := packed[group]&63, packed[group+4]&63
	if group >= 4 {
		step = packed[group+4]&15 | packed[group-4]>>6<<4
		minimum = packed[group+4]>>4 | packed[group]>>6<<4
	}
	return half(b)*float64(step)*nibble(b[16+i/64*32:][:32], i%64) - half(b[2:])*float64(minimum)
}
