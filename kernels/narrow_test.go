//go:build cgo

package kernels

import (
	"fmt"
	"math"
	"testing"
)

var inf, nan = float32(math.Inf(1)), float32(math.NaN())

// Package survey compares the shader with the reference on every f16 and each tie.
func TestNarrowAtTheEdges(t *testing.T) {
	for _, c := range []struct {
		n        Narrowing
		in, want []float32
	}{
		{Narrowing{}, []float32{1e30, 0.1}, []float32{1e30, 0.1}},
		{
			Narrowing{Scale: Fixed},
			[]float32{65519, 65520, -9.1e4, 2049, 2051, 0x1p-25, 0x1.01p-25, nan},
			[]float32{65504, inf, -inf, 2048, 2052, 0, 0x1p-24, nan},
		},
		{Narrowing{Scale: Fixed, Prescale: 0x1p-6}, []float32{4192256, 4.2e6, 0x1p-18}, []float32{65504, inf, 0x1p-24}},
		{
			Narrowing{Scale: Fixed, Clamp: true},
			[]float32{9.1e4, -3e38, inf, -inf, nan},
			[]float32{65504, -65504, inf, -inf, nan},
		},
		{Narrowing{Scale: ColumnMax}, []float32{inf, -0x1.8p127, 0x1p113, nan}, []float32{inf, -0x1.8p14, 1, nan}},
		{Narrowing{Scale: TensorMax, Prescale: 0x1p-4}, []float32{inf, 0x1p-40}, []float32{inf, 1024}},
		{Narrowing{Scale: ColumnMax}, []float32{0, 0x1p-149}, []float32{0, 0}},
	} {
		wantSame(t, fmt.Sprintf("%+v on the adapter", c.n), must(shared.Narrow(c.in, c.n)), c.want)
		wantSame(t, fmt.Sprintf("%+v on the host", c.n), c.n.Column(c.in), c.want)
	}
}

func TestNarrowAnyBitsAtAnyPrescale(t *testing.T) {
	r := seeded()
	for exponent := minShift; exponent <= maxShift; exponent++ {
		column := make([]float32, []int{1, 63, 64, 255, 256, 257, 3000}[r.IntN(7)]) // a workgroup takes 256
		for i := range column {
			column[i] = math.Float32frombits(r.Uint32())
		}
		n := Narrowing{Scale: Fixed + Scale(r.IntN(3)), Prescale: math.Ldexp(1, exponent), Clamp: r.IntN(2) == 0}
		wantSame(t, fmt.Sprintf("%+v", n), must(shared.Narrow(column, n)), n.Column(column))
	}
}
