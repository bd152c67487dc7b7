//go:build cgo

package reduce

import (
	"math"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/scratch"
)

// widestPool is the longest run that one pooling step takes. Each run gets one
// thread, so a long one is several times slower than two steps.
const widestPool = 512

// addSlice adds the nodes for n outer indices from column first.
func (t task) addSlice(s scratch.Nodes, first, n int) slice {
	j := t.job
	ne := [4]int{j.Tensor.Ne[0], j.ne[0], j.ne[1], j.ne[2]}
	ne[1+j.outer()] = n
	x := s.Alias(j.Tensor, j.offset(first), ne, [4]int{j.Tensor.Nb[0], j.nb[0], j.nb[1], j.nb[2]})
	if !j.isContiguousF32() || !scratch.Aligned(j.Tensor, j.offset(first)) {
		x = s.Work(s.Cast(x, ggml.F32))
	}
	if m := j.Mask; m != nil {
		mask := s.Alias(m, j.maskOffset(first), ne, m.Nb)
		x = AddMasking(s, x, s.Work(s.Cast(mask, ggml.F32)))
	}
	added := slice{task: t, first: first, x: x}
	x = padToBlocks(s, x)
	squares := s.Work(s.Square(x))
	if t.parts != nil {
		squares = s.Reshape(squares, t.parts.Tensor.Ne[0])
	}
	added.values = summarizeSquares(s, squares)
	if j.WithSums {
		added.means = AddSummary(s, s.Work(s.Mean(x, BlockLen)))
	}
	return added
}

// AddMasking adds the nodes that zero x where mask is -inf. They overwrite mask,
// which is f32 in work memory. A hidden inf or NaN comes out as NaN.
func AddMasking(s scratch.Nodes, x, mask *ggml.Tensor) *ggml.Tensor {
	// ALiBi's finite penalties must underflow to 0, which takes two steps. A
	// device's exp of any other number need not be exactly 1.
	mask = s.InPlace(s.Scale(mask, 1e-30))
	mask = s.InPlace(s.Scale(mask, 1e-30))
	visible := s.InPlace(s.Exp(mask))
	return s.InPlace(s.Mul(visible, x))
}

// A Summary is the results that have each column's largest square, and its sum of squares. Going by the
// squares alone takes four passes over the values. Pooling steps over NaN, but the sum does not.
type Summary struct{ largest, sums *ggml.Tensor }

// AddSummary adds the nodes for the Summary of x's columns.
func AddSummary(s scratch.Nodes, x *ggml.Tensor) Summary {
	return summarizeSquares(s, s.Work(s.Square(x)))
}

func summarizeSquares(s scratch.Nodes, squares *ggml.Tensor) Summary {
	m := squares
	for m.Ne[0] > widestPool || m.Ne[0] > BlockLen && m.Ne[0]%BlockLen == 0 {
		m = s.Work(s.Max(padToBlocks(s, m), BlockLen))
	}
	return Summary{s.Result(s.Max(m, m.Ne[0])), s.Result(s.Sum(squares))}
}

// Read returns the largest magnitudes and the sums of squares, in the memory that read gives. Call it once.
// In binary floating point, the root of a square that is in range is the very magnitude.
func (s Summary) Read(read func(*ggml.Tensor) []float32) (maxAbs, squares []float32) {
	maxAbs = read(s.largest)
	for i, square := range maxAbs {
		maxAbs[i] = float32(math.Sqrt(float64(square)))
	}
	return maxAbs, read(s.sums)
}

func padToBlocks(s scratch.Nodes, x *ggml.Tensor) *ggml.Tensor {
	if short := roundUp(x.Ne[0], BlockLen) - x.Ne[0]; short > 0 {
		return s.Work(s.Pad(x, short))
	}
	return x
}
