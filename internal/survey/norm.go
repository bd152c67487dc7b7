package survey

import (
	_ "embed"
	"fmt"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/internal/gpu"
)

//go:embed norm.wgsl
var normSource string

const epsilon = 1e-6 // as in Qwen3 and Gemma 3

// rmsNorm rounds in the order that norm.wgsl gives.
func rmsNorm(row []float32) []float32 {
	var sums [threads]float32
	for i, x := range row {
		sums[i%threads] = fma32(x, x, sums[i%threads])
	}
	for width := threads / 2; width > 0; width /= 2 {
		for i := range width {
			sums[i] += sums[i+width]
		}
	}
	scale := 1 / sqrt32(sums[0]/float32(len(row))+epsilon)
	result := make([]float32, len(row))
	for i, x := range row {
		result[i] = x * scale
	}
	return result
}

// normCheck has rows of n values at several magnitudes. In the row of zeros,
// only epsilon prevents a division by zero.
func normCheck(n int, fused bool) exactCheck {
	r := newRandom()
	weights := r.uniform(n, -2, 2)
	magnitudes := []float64{1, 0, 1e-21, 1e-3, 9.1e4}
	values := slices.Clone(weights)
	var want []float32
	for _, magnitude := range magnitudes {
		row := r.uniform(n, -magnitude, magnitude)
		values = append(values, row...)
		want = append(want, rmsNorm(row)...)
	}
	name := fmt.Sprintf("RMS norm, rows of %d", n)
	if fused {
		name += ", fused with a multiply"
		for i := range want {
			want[i] *= weights[i%n]
		}
	}
	source := fmt.Sprintf("const FUSED = %t;\n", fused) + exactSource + normSource
	params := []uint32{uint32(n), math.Float32bits(epsilon)}
	run := launch(source, params, [2]int{len(magnitudes), 1}, gpu.Input(values), gpu.Output(len(want)))
	return exactCheck{name: name, run: run, want: want, signedZeros: true}
}
