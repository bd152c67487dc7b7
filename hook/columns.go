//go:build cgo

package hook

import (
	"iter"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
)

// A tokenAxis says which token of a batch each column of a tensor belongs to.
type tokenAxis struct {
	dim int // 0 if the columns do not belong to single tokens
	per int // consecutive indices of dim that each token has
	// inner is 0, or else the length of dim, after which the tokens go on in the
	// next index of dim+outer. That is how a batch is split among sequences.
	inner, outer int
}

// findTokenAxis tells the token dimension by its length. Where two have that
// length it takes the outer one in memory, as llama.cpp lays activations out,
// unless batched says that the tensor has a matrix for each head.
func findTokenAxis(t *ggml.Tensor, b *Batch, batched bool) tokenAxis {
	tokens := len(b.Tokens)
	// Attention may take each sequence as a slice of its own, even where they share a cache.
	split := t.Ne[3] > 1 && (t.Ne[3] == b.streams || t.Ne[3] == len(b.Sequences))
	switch {
	case batched && t.Ne[1] == tokens:
		return tokenAxis{dim: 1, per: 1}
	case split && batched && t.Ne[1]*t.Ne[3] == tokens:
		return tokenAxis{dim: 1, per: 1, inner: t.Ne[1], outer: 2}
	case split && t.Ne[2]*t.Ne[3] == tokens:
		return tokenAxis{dim: 2, per: 1, inner: t.Ne[2], outer: 1}
	case b.inferred && !batched && t.Ne[1]*t.Ne[2] == tokens && t.Ne[3] == 1: // as a recurrent layer has them
		return tokenAxis{dim: 1, per: 1, inner: t.Ne[1], outer: 1}
	}
	var axis tokenAxis
	for d := 1; d < 4; d++ {
		if t.Ne[d] == tokens && (axis.dim == 0 || t.Nb[d] > t.Nb[axis.dim]) {
			axis = tokenAxis{dim: d, per: 1}
		}
	}
	if axis.dim == 0 && t.Columns() == t.Ne[1] && t.Ne[1]%tokens == 0 {
		return tokenAxis{dim: 1, per: t.Ne[1] / tokens} // the heads are folded in
	}
	return axis
}

// token returns the token of a column, or -1.
func (a tokenAxis) token(column [4]int) int {
	if a.dim == 0 {
		return -1
	}
	return column[a.dim]/a.per + column[a.dim+a.outer]*a.inner
}

// indexOf returns where a tensor's i'th column is in each dimension.
func indexOf(i int, ne [4]int) [4]int {
	return [4]int{0, i % ne[1], i / ne[1] % ne[2], i / ne[1] / ne[2]}
}

// eachColumn yields indexOf for every column, with no division.
func eachColumn(ne [4]int) iter.Seq[[4]int] {
	return func(yield func([4]int) bool) {
		for i3 := range ne[3] {
			for i2 := range ne[2] {
				for i1 := range ne[1] {
					if !yield([4]int{0, i1, i2, i3}) {
						return
					}
				}
			}
		}
	}
}

// offsetOf returns where a column of t starts, in bytes.
func offsetOf(t *ggml.Tensor, column [4]int) int {
	return column[1]*t.Nb[1] + column[2]*t.Nb[2] + column[3]*t.Nb[3]
}

// readColumn returns a column of a tensor of floats.
func readColumn(t *ggml.Tensor, column [4]int) []float32 { return columnsOf(t, nil, 1)(column) }

// columnsOf returns a function that reads count of t's columns, as they were before
// any cast if reader has kept that. Beyond a few, one transfer of all is quicker.
func columnsOf(t *ggml.Tensor, reader *Node, count int) func(column [4]int) []float32 {
	const few = 16
	var read readFunc
	if count > few {
		read = copyOf(t)
	}
	return func(column [4]int) []float32 {
		m := matrixOf(t, read, column)
		if reader != nil {
			m = reader.withOriginal(t, m)
		}
		values, _ := m.Floats(column[1], 1) // only a file can fail
		return values
	}
}

// isPacked reports whether t's columns follow one another with no gaps.
func isPacked(t *ggml.Tensor) bool {
	size := t.Type.Bytes(t.Ne[0])
	for d := 1; d < 4; d++ {
		if t.Ne[d] > 1 && t.Nb[d] != size {
			return false
		}
		size *= t.Ne[d]
	}
	return t.Size() == size
}

// Values copies all columns of a tensor of floats, in one transfer. It reuses
// dst's memory if there is enough.
func Values(t *ggml.Tensor, dst []float32) []float32 {
	dst = slices.Grow(dst[:0], t.Ne[0]*t.Columns())[:t.Ne[0]*t.Columns()]
	if t.Type == ggml.F32 && isPacked(t) {
		staging := ggml.Raw(dst)
		data := t.Bytes(0, t.Size(), &staging)
		if t.Buffer.IsHost() || t.IsFrozen() {
			copy(staging, data)
		}
		return dst
	}
	read := copyOf(t)
	for first := 0; first < t.Columns(); first += t.Ne[1] {
		values, _ := matrixOf(t, read, indexOf(first, t.Ne)).Floats(0, t.Ne[1]) // only a file can fail
		copy(dst[first*t.Ne[0]:], values)
	}
	return dst
}

// Positions returns, for each column of the result of a matmul or of
// attention, its token's position in the prompt, or profile.None.
func (n *Node) Positions() []int32 {
	axis := findTokenAxis(n.Tensor, n.Batch(), n.Op() == "SOFT_MAX")
	if n.IsMatmul() {
		axis = n.tokenAxis()
	}
	positions := make([]int32, n.Columns())
	for c := range positions {
		positions[c] = n.Batch().position(axis.token(indexOf(c, n.Ne)))
	}
	return positions
}

// Place returns the prompt and the position of the token of a matmul's column. The position may be profile.None.
func (n *Node) Place(column int) (prompt, position int32) {
	return n.Batch().Place(n.tokenAxis().token(indexOf(column, n.Ne)))
}

// Magnitude describes values as a profile's row does.
func Magnitude(values []float32) (maxAbs, rms float32, nonfinite int32) { return reduce.Column(values) }

func maxAbsOf(values []float32) float32 {
	maxAbs, _, _ := reduce.Column(values)
	return maxAbs
}

func countNonfinite(values []float32) int32 {
	_, _, nonfinite := reduce.Column(values)
	return nonfinite
}

// resultColumn returns a column of the node's result.
func (n *Node) resultColumn(column int) []float32 { return readColumn(n.Tensor, indexOf(column, n.Ne)) }

// replaceColumn overwrites a column of the node's result, which is f32. Later observers see the new values, and so
// does the rest of the graph.
func (n *Node) replaceColumn(column int, values []float32) {
	n.Write(offsetOf(n.Tensor, indexOf(column, n.Ne)), ggml.Raw(values))
	n.stale = true
}

// ReplaceAll overwrites the node's whole result, for later observers and the rest of the graph.
func (n *Node) ReplaceAll(values []float32) {
	if isPacked(n.Tensor) {
		n.replaceColumn(0, values)
		return
	}
	for c := range n.Columns() {
		n.replaceColumn(c, values[c*n.Ne[0]:][:n.Ne[0]])
	}
}

// Indices returns the numbers from 0 to n-1.
func Indices(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

func abs(v float32) float32 { return math.Float32frombits(math.Float32bits(v) &^ (1 << 31)) }

// onlyNegativeInf reports whether all of a tensor's non-finite values are -inf.
func onlyNegativeInf(j *reduce.Job) bool {
	for i := range j.Tensor.Columns() {
		c := indexOf(i, j.Tensor.Ne)
		if j.Nonfinite[j.At(c)] > 0 && !(slices.Max(readColumn(j.Tensor, c)) <= math.MaxFloat32) {
			return false
		}
	}
	return true
}
