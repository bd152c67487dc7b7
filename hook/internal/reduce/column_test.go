//go:build cgo

package reduce

import (
	"math"
	"math/rand/v2"
	"testing"
)

// wanted is the test's own definition of a column.
func wanted(x []float32) (c column) {
	var squares, finite float64
	for _, v := range x {
		if f := float64(v); math.IsNaN(f) || math.IsInf(f, 0) {
			c.nonfinite++
		} else {
			c.maxAbs = max(c.maxAbs, v, -v)
			squares += f * f
			finite++
		}
	}
	c.rms = float32(math.Sqrt(squares / max(finite, 1)))
	return c
}

func wantedSums(x []float32) column {
	sums := make([]float32, ceilDiv(len(x), BlockLen))
	for b := range sums {
		var sum float64
		for _, v := range x[b*BlockLen : min(len(x), (b+1)*BlockLen)] {
			sum += float64(v)
		}
		sums[b] = float32(sum)
	}
	return wanted(sums)
}

// about is false for a NaN.
func about(got, want, scale float32) bool {
	return math.Abs(float64(got)-float64(want)) <= 1e-4*float64(scale)+math.SmallestNonzeroFloat32
}

func same(got, want column) bool {
	return got.maxAbs == want.maxAbs && got.nonfinite == want.nonfinite && about(got.rms, want.rms, want.rms)
}

// hardColumn fills x with one of the kinds of column that reductions get wrong.
func hardColumn(random *rand.Rand, x []float32) {
	scale := []float64{1, 1, 1, 1, 6e4, 1e-7, 0, 1e-41, 1e-22, 1e25}[random.IntN(10)]
	for i := range x {
		x[i] = float32(random.NormFloat64() * scale)
	}
	where := []int{0, len(x) - 1, random.IntN(len(x))}[random.IntN(3)]
	switch random.IntN(12) {
	case 0:
		x[where] = float32(math.NaN())
	case 1:
		x[where] = float32(math.Inf(-1))
	case 2, 3:
		x[where] = -9.1e4
	case 4:
		for i := range x {
			x[i] = float32(math.NaN())
		}
	}
}

func TestVectorCodeAgreesWithTheDefinition(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	defer func(was bool) { vectorized = was }(vectorized)
	for _, vectorized = range []bool{vectorized, false} {
		for n := 1; n < 2000; n++ {
			x := make([]float32, 1+n%300)
			hardColumn(random, x)
			if got, want := summarize(x), wanted(x); !same(got, want) {
				t.Fatalf("%v: got %+v, want %+v", x, got, want)
			}
			sums := make([]float32, ceilDiv(len(x), BlockLen))
			blockSums(sums, x)
			got, want := summarize(sums), wantedSums(x)
			if got.nonfinite != want.nonfinite || !about(got.maxAbs, want.maxAbs, wanted(x).maxAbs) {
				t.Fatalf("%v: sums %+v, want %+v", x, got, want)
			}
		}
	}
}

func BenchmarkSummarize(b *testing.B) {
	x := make([]float32, 4096)
	for i := range x {
		x[i] = float32(i)
	}
	b.SetBytes(int64(4 * len(x)))
	for b.Loop() {
		summarize(x)
	}
}
