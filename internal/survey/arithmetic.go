package survey

import (
	_ "embed"
	"math"

	"github.com/rangeprof/rangeprof/internal/gpu"
)

var (
	//go:embed exact.wgsl
	exactSource string
	//go:embed arithmetic.wgsl
	arithmeticSource string
)

// fma32 returns a*b+c rounded once. The product is exact in float64. The sum is
// rounded to odd there, so that rounding it again to float32 is harmless.
func fma32(a, b, c float32) float32 {
	product, addend := float64(float64(a)*float64(b)), float64(c)
	sum := product + addend
	part := sum - product
	lost := (product - (sum - part)) + (addend - part) // Knuth's two-sum
	if math.Abs(lost) > 0 && math.Float64bits(sum)&1 == 0 {
		sum = math.Nextafter(sum, math.Copysign(math.Inf(1), lost))
	}
	return float32(sum)
}

func sqrt32(x float32) float32 { return float32(math.Sqrt(float64(x))) }

// operands returns n triples: those of special values first, then random ones.
func operands(n int) []float32 {
	inf := float32(math.Inf(1))
	minusZero := float32(math.Copysign(0, -1))
	special := []float32{0, minusZero, 1, -1, inf, -inf, inf - inf, math.MaxFloat32, 0x1p-149, -0x1p-126}
	r := newRandom()
	values := make([]float32, 0, 3*n)
	for i := range n {
		a := r.bits()
		b := r.bits()
		c := r.bits()
		s := len(special)
		switch {
		case i < s*s*s:
			a = special[i%s]
			b = special[i/s%s]
			c = special[i/s/s]
		case i%4 == 0: // nearly all of the product cancels
			c = -float32(a * b)
		case i%4 == 1: // the terms overlap
			c = float32(a*b) * float32(math.Ldexp(r.Float64()-0.5, r.IntN(60)-30))
		case i%4 == 2: // a tie, but for the product's last bits
			a = 1 + float32(r.IntN(4))*0x1p-23
			b = 0x1p-24 - float32(r.IntN(4))*0x1p-47
			c = r.uniform(1, -2, 2)[0]
		}
		values = append(values, a, b, c)
	}
	return values
}

// arithmeticCheck tests what the exact kernels are built from.
func arithmeticCheck(n int) exactCheck {
	in := operands(n)
	var want []float32
	for i := 0; i < len(in); i += 3 {
		want = append(want, fma32(in[i], in[i+1], in[i+2]), in[i]/in[i+1], sqrt32(in[i]))
	}
	return exactCheck{
		name: "fma, division and root in integers", want: want, signedZeros: true,
		run: launch(exactSource+arithmeticSource, gpu.Words(n), perInvocation(n), gpu.Input(in), gpu.Output(3*n)),
	}
}
