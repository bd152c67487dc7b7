//go:build cgo

package run

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/profile"
)

// rounding returns what a backend may do to a column before it multiplies it by
// weights of this type. It follows vec_dot_type in ggml-cpu.c, except that no
// exponent runs out: an overflow or an underflow is no cost that must be paid.
func rounding(t ggml.Type) func(column []float32) {
	const superBlock, block = 256, 32 // of Q8_K, and of Q8_0 and Q8_1
	switch {
	case t == ggml.BF16:
		return func(x []float32) { roundSignificands(x, 8) }
	case t.IsFloat(): // GPUs narrow to f16 for f32 weights too
		return func(x []float32) { roundSignificands(x, 11) }
	case t.BlockLen() == superBlock:
		return func(x []float32) { roundBlocks(x, superBlock) }
	}
	return func(x []float32) { roundBlocks(x, block) }
}

func roundSignificands(x []float32, bits int) {
	for i, v := range x {
		fraction, exponent := math.Frexp(float64(v))
		x[i] = float32(math.Ldexp(math.RoundToEven(math.Ldexp(fraction, bits)), exponent-bits))
	}
}

// roundBlocks leaves each block 127 steps on either side of zero.
func roundBlocks(x []float32, length int) {
	for block := range slices.Chunk(x, length) {
		step := float64(maxAbs(block)) / 127
		for i := 0; i < len(block) && step > 0; i++ {
			block[i] = float32(math.Round(float64(block[i])/step) * step)
		}
	}
}

func clampToF16(x []float32) {
	for i, v := range x {
		x[i] = min(max(v, -profile.F16Max), profile.F16Max)
	}
}
