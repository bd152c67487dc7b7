//go:build cgo

package hook

import (
	"errors"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/scratch"
)

// A Multiplier computes a matmul and narrows nothing: it dequantizes the matrix, and has the CPU multiply f32 by
// f32. The engine's own CPU matmuls are no such reference, since they round activations to suit the weights.
type Multiplier struct{ workspaces *scratch.Workspaces }

// F32 returns the hook's multiplier.
func (h *Hook) F32() Multiplier { return Multiplier{h.workspaces} }

// multiply returns m.Rows results for each column of m.Width values in x.
func (f Multiplier) multiply(m Matrix, x []float32) ([]float32, error) {
	workspace := f.workspaces.On(ggml.CPU())
	if workspace == nil {
		return nil, errors.New("there is no memory for a matmul in f32")
	}
	// The matrix's tile, the columns' and their result each get a quarter of the workspace.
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
			part, err := multiplyTile(workspace, weights, x[column*m.Width:min(columns, column+tile)*m.Width], m.Width)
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

func multiplyTile(workspace *scratch.Workspace, weights, x []float32, width int) ([]float32, error) {
	workspace.Reset()
	s := workspace.Step()
	left := s.Work(s.Leaf(ggml.F32, width, len(weights)/width))
	right := s.Work(s.Leaf(ggml.F32, width, len(x)/width))
	result := s.Work(s.MulMat(left, right))
	if err := s.Commit(); err != nil {
		return nil, err
	}
	left.Write(0, ggml.Raw(weights))
	right.Write(0, ggml.Raw(x))
	err := workspace.Compute()
	return ggml.Elements[float32](result.Bytes(0, result.Size(), nil)), err
}

// A matmulColumn is one column of a matmul's result, recomputed.
type matmulColumn struct {
	index         int // its index among the result's columns
	input, result []float32

	matrix Matrix
}

// ErrUnreadable means that a matmul's weight is in none of the files.
var ErrUnreadable = errors.New("the weight cannot be read")

// recomputeValues bounds the inputs and results that recompute holds at a time: 32 MiB.
const recomputeValues = 8 << 20

// recompute computes columns of a matmul's result in f32, from the activation as the engine has it, and calls f
// with each. Columns come grouped by matrix.
func (n *Node) recompute(columns []int, files Files, f func(matmulColumn)) error {
	return n.eachMatrix(columns, files, func(m Matrix, columns []int, x []float32) error {
		results, err := n.graph.hook.F32().multiply(m, x)
		for i := 0; i < len(columns) && err == nil; i++ {
			f(matmulColumn{columns[i], x[i*m.Width:][:m.Width], results[i*m.Rows:][:m.Rows], m})
		}
		return err
	})
}

// eachMatrix calls f with the operands of some columns of a matmul's result: a matrix,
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
		for part := range slices.Chunk(groups[plane], max(1, recomputeValues/(m.Width+m.Rows))) {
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
