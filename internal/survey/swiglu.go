package survey

import "math"

// swigluCheck gates n values: y * x * sigmoid(x).
func swigluCheck(n int, bounds errorBounds) closeCheck {
	r := newRandom()
	gates := r.uniform(n, -maxExponent, maxExponent)
	ups := r.uniform(n, -100, 100)
	want := make([]float64, n)
	for i, x := range gates {
		want[i] = float64(ups[i]) * float64(x) / (1 + math.Exp(-float64(x)))
	}
	return closeCheck{
		name: "SwiGLU", want: want, scale: want, run: apply("y * x / (1.0 + exp(-x))", gates, ups),
		tolerance: bounds["exp"] + (2+divisionUlps)*ulp,
	}
}
