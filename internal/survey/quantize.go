package survey

import (
	_ "embed"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/internal/gpu"
)

//go:embed quantize.wgsl
var quantizeSource string

// quantize returns a Q8_0 block's scale, then its levels.
func quantize(block []float32) []float32 {
	d := max(slices.Max(block), -slices.Min(block)) / 127
	var inverse float32
	if d != 0 {
		inverse = 1 / d
	}
	result := []float32{float16.Fromfloat32(d).Float32()}
	for _, x := range block {
		result = append(result, float32(math.Round(float64(float32(x*inverse)))))
	}
	return result
}

// quantizeInputs has blocks on both sides of the window of an f16 scale, and of zeros.
func quantizeInputs(blocks int) (values []float32) {
	r := newRandom()
	magnitudes := []float64{1, 0, 1e-4, 9.1e4, 1e7}
	for i := range blocks {
		magnitude := magnitudes[i%len(magnitudes)]
		values = append(values, r.uniform(q8Len, -magnitude, magnitude)...)
	}
	copy(values, []float32{127, 0.5, -0.5, 2.5, -126.5}) // ties, at a scale of 1
	return values
}

func quantizeCheck(blocks int) exactCheck {
	values := quantizeInputs(blocks)
	var want []float32
	for block := range slices.Chunk(values, q8Len) {
		want = append(want, quantize(block)...)
	}
	in, out := gpu.Input(values), gpu.Output(len(want))
	run := launch(exactSource+quantizeSource, gpu.Words(blocks), perInvocation(blocks), in, out)
	return exactCheck{name: "quantize q8_0", run: run, want: want}
}
