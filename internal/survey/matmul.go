package survey

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/gpu"
	"github.com/rangeprof/rangeprof/kernels"
)

// The checks of package kernels: narrowing, dequantizing and the matmul.

var (
	plainF16  = kernels.Narrowing{Scale: kernels.Fixed}
	prescaled = kernels.Narrowing{Scale: kernels.Fixed, Prescale: 0x1p-6}
)

// f16sAndTies returns every f16, the tie above it and the f32 on each side of that,
// all divided by a prescale.
func f16sAndTies(prescale float32) (values []float32) {
	for bits := range 1 << 16 {
		half := float16.Frombits(uint16(bits)).Float32()
		next := float16.Frombits(uint16(bits + 1)).Float32()
		if math.IsInf(float64(next), 0) {
			next = float32(math.Copysign(1<<16, float64(half))) // the f16 that a wider exponent would give
		}
		tie := (half + next) / 2 / prescale
		values = append(values, half/prescale, math.Nextafter32(tie, 0), tie, math.Nextafter32(tie, 2*tie))
	}
	return values
}

func narrowCheck(name string, n kernels.Narrowing) exactCheck {
	values := f16sAndTies(float32(n.Prescale))
	return exactCheck{
		name: "narrow all 65,536 halves and each tie, " + name, want: n.Column(values), signedZeros: true,
		run: func(d gpu.Device) ([]float32, error) { return kernels.On(d, kernels.Options{}).Narrow(values, n) },
	}
}

// withWeights returns the kernel that uploads m and uses it.
func withWeights(m kernels.Matrix, use func(*kernels.Weights) ([]float32, error)) kernel {
	return func(d gpu.Device) ([]float32, error) {
		w, err := kernels.On(d, kernels.Options{}).Upload(m)
		if err != nil {
			return nil, err
		}
		defer w.Release()
		return use(w)
	}
}

// must is for the references, which refuse only inputs of the wrong shape.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// dequantizeCheck has random blocks in which whatever may be a scale is finite.
func dequantizeCheck(t gguf.Type) exactCheck {
	m := kernels.Matrix{Type: t, K: 768, Rows: 5}
	r := newRandom()
	for size := must(t.Size([]int64{int64(m.K), int64(m.Rows)})); int64(len(m.Data)) < size; {
		bits := uint16(r.Uint32())
		if float16.Frombits(bits).IsFinite() {
			m.Data = binary.LittleEndian.AppendUint16(m.Data, bits)
		}
	}
	return exactCheck{
		name: "dequantize " + t.String(),
		want: must(m.Dequantize()),
		run:  withWeights(m, (*kernels.Weights).Dequantize),
	}
}

// A matmul has small whole weights, and columns that each lie in one binade.
// Once they are narrowed, f32 holds every sum exactly, in whatever order.
type matmul struct {
	m kernels.Matrix
	x kernels.Activations
}

// newMatmul gives the columns these exponents in turn. With several experts, a
// token has two slots.
func newMatmul(experts, tokens int, exponents ...int) matmul {
	const k, rows = 200, 133 // neither is a whole number of tiles
	r := newRandom()
	weights := make([]float32, k*rows*experts)
	for i := range weights {
		weights[i] = []float32{-2, -1, 1, 2}[r.IntN(4)]
	}
	p := matmul{m: kernels.Floats(weights, k, rows, experts)}
	for token := range tokens {
		for _, x := range r.uniform(k, 1, 1.99) {
			p.x.Values = append(p.x.Values, float32(math.Ldexp(float64(x), exponents[token%len(exponents)])))
		}
		if experts > 1 {
			p.x.Slots = 2
			p.x.Experts = append(p.x.Experts, int32(r.IntN(experts)), int32(r.IntN(experts)))
		}
	}
	return p
}

func (p matmul) kernel(n kernels.Narrowing) kernel {
	return withWeights(p.m, func(w *kernels.Weights) ([]float32, error) { return w.Multiply(nil, p.x, n) })
}

func (p matmul) check(name string, n kernels.Narrowing) exactCheck {
	return exactCheck{name: name, run: p.kernel(n), want: must(kernels.Reference(p.m, p.x, n))}
}

func matmulChecks() []exactCheck {
	// At 2^-6 these are subnormal, ordinary, past plain f16, and in the last binade.
	edges := []int{-12, 0, 16, 21}
	peaked := newMatmul(1, 22, edges...)
	withExperts := newMatmul(5, 9, edges...)
	for i := threads - 1; i < len(peaked.x.Values); i += peaked.m.K {
		peaked.x.Values[i] *= 32 // so that only a workgroup's last invocation sees the maximum
	}

	inside := newMatmul(1, 22, -8, 0, 15)
	inside.m = kernels.Floats(newRandom().uniform(inside.m.K*inside.m.Rows, -1, 1), inside.m.K, inside.m.Rows, 1)

	nonfinite := newMatmul(1, 4, 0)
	for column, x := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
		nonfinite.x.Values[column*nonfinite.m.K+column] = float32(x)
	}

	f16Sum := kernels.Narrowing{Scale: kernels.Fixed, Prescale: 0x1p-6, HalfSum: true}
	clamped := kernels.Narrowing{Scale: kernels.ColumnMax, Clamp: true}
	checks := []exactCheck{
		narrowCheck("plain f16", kernels.Narrowing{Scale: kernels.Fixed, Prescale: 1}),
		narrowCheck("2^-6 with a clamp", kernels.Narrowing{Scale: kernels.Fixed, Prescale: 0x1p-6, Clamp: true}),
		withExperts.check("routed product at 2^-6", prescaled),
		peaked.check("product scaled by each column's maximum", kernels.Narrowing{Scale: kernels.ColumnMax}),
		peaked.check("product scaled by the tensor's maximum", kernels.Narrowing{Scale: kernels.TensorMax}),
		newMatmul(1, 22, 0, 8).check("product with an f16 accumulator", f16Sum),
		{
			name:     "inside both windows, 2^-6 changes no bit",
			run:      inside.kernel(prescaled),
			baseline: inside.kernel(plainF16),
		},
		nonfinite.check("NaN and inf stay non-finite", prescaled),
		nonfinite.check("NaN and inf stay non-finite under a clamp", clamped),
	}
	for i, tokens := range []int{8, 22, 130} { // one for each shape of tile
		name := fmt.Sprintf("dense product at 2^-6, %d tokens", tokens)
		checks = slices.Insert(checks, 2+i, newMatmul(1, tokens, edges...).check(name, prescaled))
	}
	for _, t := range kernels.Types() {
		checks = append(checks, dequantizeCheck(t))
	}
	return checks
}
