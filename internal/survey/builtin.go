package survey

import (
	_ "embed"
	"fmt"
	"math"

	"github.com/rangeprof/rangeprof/internal/gpu"
	"github.com/rangeprof/rangeprof/internal/survey/result"
)

//go:embed builtin.wgsl
var builtinSource string

// apply returns the kernel that computes a WGSL expression of each x and y.
func apply(expression string, xs, ys []float32) kernel {
	var pairs []float32
	for i, x := range xs {
		pairs = append(pairs, x, ys[i])
	}
	return launch(fmt.Sprintf("fn apply(x: f32, y: f32) -> f32 { return %s; }\n", expression)+builtinSource,
		gpu.Words(len(xs)), perInvocation(len(xs)), gpu.Input(pairs), gpu.Output(len(xs)))
}

// A builtin is one of WGSL's functions on a range of arguments.
type builtin struct {
	name, expression string
	reference        func(x, y float64) float64
	low, high        float64 // of x; y is in [-1, 0], as RoPE's exponent is
	relative         bool
}

// The ranges that softmax, SwiGLU and RoPE keep their arguments in.
const maxExponent, maxAngle, maxBase = 32, 1024, 1e6

func unary(f func(float64) float64) func(x, _ float64) float64 {
	return func(x, _ float64) float64 { return f(x) }
}

var builtins = []builtin{
	{"sin", "sin(x)", unary(math.Sin), -math.Pi, math.Pi, false},
	{"sin", "sin(x)", unary(math.Sin), 0, maxAngle, false},
	{"cos", "cos(x)", unary(math.Cos), -math.Pi, math.Pi, false},
	{"cos", "cos(x)", unary(math.Cos), 0, maxAngle, false},
	{"exp", "exp(x)", unary(math.Exp), -maxExponent, maxExponent, true},
	{"pow", "pow(x, y)", math.Pow, 1e4, maxBase, true},
	{"inverseSqrt", "inverseSqrt(x)", func(x, _ float64) float64 { return 1 / math.Sqrt(x) }, 1, 4, true},
}

// measure returns the largest error at n random arguments.
func (b builtin) measure(d gpu.Device, n int) (result.Accuracy, error) {
	r := newRandom()
	xs, ys := r.uniform(n, b.low, b.high), r.uniform(n, -1, 0)
	got, err := apply(b.expression, xs, ys)(d)
	if err != nil {
		return result.Accuracy{}, fmt.Errorf("%s: %w", b.name, err)
	}
	a := result.Accuracy{Function: b.name, Low: b.low, High: b.high, Relative: b.relative}
	for i := range got {
		want := b.reference(float64(xs[i]), float64(ys[i]))
		off := math.Abs(float64(got[i]) - want)
		if b.relative {
			off /= want
		}
		a.Error = max(a.Error, result.Figure(off))
	}
	return a, nil
}

// errorBounds are the errors that a tolerance allows each built-in.
type errorBounds map[string]float64

// boundsOf returns twice the measured error, since a sample misses the worst case.
func boundsOf(measured []result.Accuracy) errorBounds {
	a := errorBounds{}
	for _, m := range measured {
		a[m.Function] = max(a[m.Function], 2*float64(m.Error))
	}
	return a
}

// ulp is the most that one unit in an f32's last place is, as a part of its value.
const ulp = 0x1p-23

// divisionUlps is the error that WGSL allows a quotient.
const divisionUlps = 2.5
