package survey

import (
	_ "embed"
	"fmt"
	"math"

	"github.com/rangeprof/rangeprof/internal/gpu"
)

//go:embed rope.wgsl
var ropeSource string

// ropeCheck turns a head of so many pairs at several positions. A value's error
// is taken as a part of the sum of its pair's magnitudes.
func ropeCheck(pairs int, bounds errorBounds) closeCheck {
	positions := []uint32{0, 1, 22, 511, maxAngle}
	values := newRandom().uniform(2*pairs*len(positions), -1, 1)
	want := make([]float64, len(values))
	scale := make([]float64, len(values))
	for token, position := range positions {
		for i := range pairs {
			first := 2*pairs*token + i
			second := 2*pairs*token + i + pairs
			x, y := float64(values[first]), float64(values[second])
			sin, cos := math.Sincos(float64(position) * math.Pow(maxBase, -float64(i)/float64(pairs)))
			want[first] = x*cos - y*sin
			want[second] = x*sin + y*cos
			scale[first] = math.Abs(x) + math.Abs(y)
			scale[second] = scale[first]
		}
	}
	// The angle carries pow's error, and the rounding of its exponent and of itself.
	angleError := maxAngle * (bounds["pow"] + 2*ulp)
	params := []uint32{uint32(pairs), math.Float32bits(-1 / float32(pairs)), math.Float32bits(maxBase)}
	groups := [2]int{gpu.Groups(pairs, threads), len(positions)}
	run := launch(ropeSource, params, groups, gpu.Input(positions), gpu.Input(values), gpu.Output(len(want)))
	return closeCheck{
		name: fmt.Sprintf("RoPE, heads of %d", 2*pairs), want: want, scale: scale,
		tolerance: angleError + max(bounds["sin"], bounds["cos"]) + 2*ulp,
		run:       run,
	}
}
