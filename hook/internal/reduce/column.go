//go:build cgo

package reduce

import "math"

// A column is the summary of a run of values.
type column struct {
	maxAbs, rms float32
	nonfinite   int32
}

// Between these maxima a sum of squares is accurate in f32: the largest square
// is neither subnormal nor, times any column's length, too large for f32.
const (
	accurateLow  = 1e-15
	accurateHigh = 1e15
)

const signBit = 1 << 31

// columnFrom returns the column that has this maximum and this f32 sum of n squares,
// or false if those are not to be relied on. A NaN in either is not.
func columnFrom(maxAbs, squares float32, n int) (column, bool) {
	ok := maxAbs >= accurateLow && maxAbs <= accurateHigh && squares <= math.MaxFloat32
	return column{maxAbs: maxAbs, rms: float32(math.Sqrt(float64(squares / float32(n))))}, ok
}

// Column reduces one column on the host.
func Column(x []float32) (maxAbs, rms float32, nonfinite int32) {
	c := summarize(x)
	return c.maxAbs, c.rms, c.nonfinite
}

// LargestBlockSum returns the largest magnitude among x's block sums.
func LargestBlockSum(x []float32) float32 {
	sums := make([]float32, ceilDiv(len(x), BlockLen))
	blockSums(sums, x)
	return summarize(sums).maxAbs
}

func summarize(x []float32) column {
	bits, squares := maxSquares(x)
	c, ok := columnFrom(math.Float32frombits(bits), squares, len(x))
	if ok || bits == 0 {
		return c
	}
	return summarizeInF64(x)
}

// summarizeInF64 is the definition, for any values.
func summarizeInF64(x []float32) column {
	var c column
	var squares float64
	for _, v := range x {
		magnitude := math.Abs(float64(v))
		if !(magnitude <= math.MaxFloat32) {
			c.nonfinite++
			continue
		}
		c.maxAbs = max(c.maxAbs, float32(magnitude))
		squares += magnitude * magnitude
	}
	if finite := len(x) - int(c.nonfinite); finite > 0 {
		c.rms = float32(math.Sqrt(squares / float64(finite)))
	}
	return c
}

// maxSquares returns the bits of the largest magnitude and the sum of squares.
// Magnitudes are compared as integers, which puts inf and NaN above the rest.
func maxSquares(x []float32) (bits uint32, squares float32) {
	n := len(x) &^ (BlockLen - 1)
	if vectorized && n > 0 {
		bits, squares = maxSquaresVector(x[:n])
		x = x[n:]
	}
	total := float64(squares)
	for _, v := range x {
		bits = max(bits, math.Float32bits(v)&^signBit)
		total += float64(v) * float64(v)
	}
	return bits, float32(total)
}

// blockSums fills sums with the sum of each block of x.
func blockSums(sums, x []float32) {
	done := 0
	if vectorized && len(x) >= BlockLen {
		done = len(x) / BlockLen
		blockSumsVector(sums[:done], x)
	}
	for i := done; i < len(sums); i++ {
		var sum float32
		for _, v := range x[i*BlockLen : min(len(x), (i+1)*BlockLen)] {
			sum += v
		}
		sums[i] = sum
	}
}
