//go:build cgo

package hook

import (
	"errors"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/scratch"
)

// A Multiplier computes one product.
type Multiplier interface {
	// Multiply returns m.Rows results for each column of m.Width values in x.
	Multiply(m Matrix, x []float32) ([]float32, error)
}

// F32 returns the multiplier that narrows nothing: it dequantizes the matrix,
// and has the CPU multiply f32 by f32. The engine's own CPU products are no
// such reference, since they round activations to suit the weights.
func (h *Hook) F32() Multiplier { return f32Multiplier{&h.pads} }

type f32Multiplier struct{ pads *scratch.Pads }

func (f f32Multiplier) Multiply(m Matrix, x []float32) ([]float32, error) {
	pad := f.pads.On(ggml.CPU())
	if pad == nil {
		return nil, errors.New("there is no memory for a product in f32")
	}
	// The matrix's tile, the columns' and their product each get a quarter of the pad.
	const tileValues = scratch.WorkBytes / 4 / 4
	tile := min(max(1, tileValues/m.Width), 2048)
	columns := len(x) / m.Width
	result := make([]float32, columns*m.Rows)
	for row := 0; row < m.Rows; row += tile {
		weights, err := m.Floats(row, min(tile, m.Rows-row))
		if err != nil {
			return nil, err
		}
		for column := 0; column < columns; column += tile {
			part, err := multiplyTile(pad, weights, x[column*m.Width:min(columns, column+tile)*m.Width], m.Width)
			if err != nil {
				return nil, err
			}
			rows := len(weights) / m.Width
			for i := 0; i*rows < len(part); i++ {
				copy(result[(column+i)*m.Rows+row:], part[i*rows:][:rows])
			}
		}
	}
	return result, nil
}

func multiplyTile(pad *scratch.Pad, weights, x []float32, width int) ([]float32, error) {
	pad.Reset()
	s := pad.Step()
	left := s.Work(s.Leaf(ggml.F32, width, len(weights)/width))
	right := s.Work(s.Leaf(ggml.F32, width, len(x)/width))
	product := s.Work(s.MulMat(left, right))
	if err := s.Commit(); err != nil {
		return nil, err
	}
	left.Write(0, ggml.Raw(weights))
	right.Write(0, ggml.Raw(x))
	err := pad.Compute()
	return ggml.Elements[float32](product.Bytes(0, product.Size(), nil)), err
}

// A Redone is one column of a product's result, computed again.
type Redone struct {
	Column        int // counted through the result
	Input, Result []float32

	matrix Matrix
}

// ErrUnreadable means that a product's weight is in none of the files.
var ErrUnreadable = errors.New("the weight cannot be read")

// redoValues bounds the inputs and results that Redo holds at a time: 32 MiB.
const redoValues = 8 << 20

// Redo computes columns of a product's result again, from the activation as the
// engine has it, and shows each to f. Columns come grouped by matrix.
func (n *Node) Redo(columns []int, files Files, by Multiplier, f func(Redone) error) error {
	return n.eachMatrix(columns, files, func(m Matrix, columns []int, x []float32) error {
		results, err := by.Multiply(m, x)
		for i := 0; i < len(columns) && err == nil; i++ {
			err = f(Redone{columns[i], x[i*m.Width:][:m.Width], results[i*m.Rows:][:m.Rows], m})
		}
		return err
	})
}

// eachMatrix shows f the operands of some columns of a product's result: a matrix,
// some columns that are made with it, and their activations.
func (n *Node) eachMatrix(columns []int, files Files, f func(m Matrix, columns []int, x []float32) error) error {
	read, stored, ok := files.reader(n.Src[0])
	if !ok {
		return ErrUnreadable
	}
	if read == nil && !n.Src[0].Buffer.HoldsWeights() {
		read = copyOf(n.Src[0])
	}
	groups, order, err := n.groupByMatrix(columns)
	if err != nil {
		return err
	}
	input := columnsOf(n.Src[1], n, len(columns))
	for _, plane := range order {
		m := n.withOriginal(n.Src[0], namedMatrixOf(n.Src[0], read, stored, plane))
		for part := range slices.Chunk(groups[plane], max(1, redoValues/(m.Width+m.Rows))) {
			x := make([]float32, 0, len(part)*m.Width)
			for _, c := range part {
				x = append(x, input(n.inputOf(c))...)
			}
			if err := f(m, part, x); err != nil {
				return err
			}
		}
	}
	return nil
}

// inputOf returns the activation's column that a column of the result is made of.
func (n *Node) inputOf(column int) [4]int {
	index := indexOf(column, n.Ne)
	index[1] %= n.Src[1].Ne[1]
	return index
}

// groupByMatrix sorts a product's columns by the matrix of its first source that
// each is made with: an expert, or one that heads share.
func (n *Node) groupByMatrix(columns []int) (groups map[[4]int][]int, order [][4]int, err error) {
	var experts []int32
	if n.IsRouted() {
		if experts, err = n.Experts(); err != nil {
			return nil, nil, err
		}
	}
	groups = map[[4]int][]int{}
	for _, c := range columns {
		var plane [4]int
		if experts != nil {
			plane[2] = int(experts[c])
		} else {
			index := indexOf(c, n.Ne)
			plane[2] = index[2] / (n.Ne[2] / n.Src[0].Ne[2])
			plane[3] = index[3] / (n.Ne[3] / n.Src[0].Ne[3])
		}
		if groups[plane] == nil {
			order = append(order, plane)
		}
		groups[plane] = append(groups[plane], c)
	}
	return groups, order, nil
}

// Result returns a column of the node's result, counted through it.
func (n *Node) Result(column int) []float32 { return readColumn(n.Tensor, indexOf(column, n.Ne)) }

// Replace puts values in the place of a column of the node's result, which is
// f32. Observers that come later see them, and so does the rest of the graph.
func (n *Node) Replace(column int, values []float32) {
	n.Write(offsetOf(n.Tensor, indexOf(column, n.Ne)), ggml.Raw(values))
	n.stale = true
}

// ReplaceAll is Replace for every column at once.
func (n *Node) ReplaceAll(values []float32) {
	if isPacked(n.Tensor) {
		n.Replace(0, values)
		return
	}
	for c := range n.Columns() {
		n.Replace(c, values[c*n.Ne[0]:][:n.Ne[0]])
	}
}
