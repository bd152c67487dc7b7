package survey

import (
	_ "embed"
	"fmt"
	"math"

	"github.com/rangeprof/rangeprof/internal/gpu"
)

//go:embed softmax.wgsl
var softmaxSource string

// softmaxCheck has rows whose exponentials overflow and underflow f32, unless
// the maximum is taken off first.
func softmaxCheck(n int, bounds errorBounds) closeCheck {
	const grid = 1024 // steps to the unit, so that taking off the maximum is exact
	r := newRandom()
	offsets := []float64{0, 500, -500}
	var values []float32
	var want []float64
	for _, offset := range offsets {
		var sum float64
		for range n {
			x := offset + float64(r.IntN(maxExponent*grid))/grid
			values = append(values, float32(x))
			sum += math.Exp(x)
		}
		for _, x := range values[len(want):] {
			want = append(want, math.Exp(float64(x))/sum)
		}
	}
	additions := gpu.Groups(n, threads) + threads
	run := launch(softmaxSource, gpu.Words(n), [2]int{len(offsets), 1}, gpu.Input(values), gpu.Output(len(want)))
	return closeCheck{
		name: fmt.Sprintf("softmax, rows of %d", n), want: want, scale: want,
		tolerance: 2*bounds["exp"] + (float64(additions)/2+divisionUlps)*ulp,
		run:       run,
	}
}
