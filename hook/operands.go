//go:build cgo

package hook

import "github.com/rangeprof/rangeprof/hook/ggml"

// Operands are those of a MUL_MAT or a MUL_MAT_ID, each read in one
// transfer. If the matrices have names, they stay valid after their graph.
type Operands struct {
	// Matrices are the weight, or its experts, or the heads of K or V.
	Matrices []Matrix
	// Uses has, for each column of the result, the index of its matrix.
	Uses []int32
	// Input is the activation's columns. Each run of Shared of them makes Slots
	// columns of the result, and slot s reads the run's column s modulo Shared.
	Input         []float32
	Slots, Shared int
}

// Operands reads the node's operands. It reuses input's memory if there is enough.
func (n *Node) Operands(files Files, input []float32) (*Operands, error) {
	stack := n.Src[0]
	read, stored, ok := files.reader(stack)
	if !ok || !stack.Type.Decodes() || !n.Src[1].Type.IsFloat() || n.Type != ggml.F32 {
		return nil, ErrUnreadable
	}
	if read == nil {
		read = copyOf(stack)
	}
	p := &Operands{Input: Values(n.Src[1], input), Uses: make([]int32, n.Columns()), Slots: 1, Shared: 1}
	if n.IsMulMatID() {
		p.Slots, p.Shared = n.Ne[1], n.Src[1].Ne[1]
	}
	for i := range stack.Ne[2] * stack.Ne[3] {
		p.Matrices = append(p.Matrices, namedMatrixOf(stack, read, stored, indexOf(i*stack.Ne[1], stack.Ne)))
	}
	groups, _, err := n.groupByMatrix(Indices(len(p.Uses)))
	for plane, columns := range groups {
		for _, c := range columns {
			p.Uses[c] = int32(plane[3]*stack.Ne[2] + plane[2])
		}
	}
	return p, err
}

// Rows returns how many values a column of the result has.
func (p *Operands) Rows() int { return p.Matrices[0].Rows }

// Width returns how many values a column of the activation has.
func (p *Operands) Width() int { return p.Matrices[0].Width }

// Source returns the activation that a column of the result is made of.
func (p *Operands) Source(column int) []float32 {
	return p.Input[(column/p.Slots*p.Shared+column%p.Slots%p.Shared)*p.Width():][:p.Width()]
}

// Select returns the operands of only these columns of the result, each
// with a copy of its activation.
func (p *Operands) Select(columns []int) *Operands {
	part := &Operands{Matrices: p.Matrices, Slots: 1, Shared: 1, Input: make([]float32, 0, len(columns)*p.Width())}
	for _, c := range columns {
		part.Uses = append(part.Uses, p.Uses[c])
		part.Input = append(part.Input, p.Source(c)...)
	}
	return part
}

// Multiply returns the whole result.
func (p *Operands) Multiply(by Multiplier) ([]float32, error) {
	if len(p.Matrices) == 1 && p.Slots == p.Shared {
		return by.multiply(p.Matrices[0], p.Input)
	}
	groups := make([][]int, len(p.Matrices))
	for c, m := range p.Uses {
		groups[m] = append(groups[m], c)
	}
	rows := p.Rows()
	result := make([]float32, len(p.Uses)*rows)
	for m, columns := range groups {
		if len(columns) == 0 {
			continue
		}
		part, err := by.multiply(p.Matrices[m], p.Select(columns).Input)
		if err != nil {
			return nil, err
		}
		for i, c := range columns {
			copy(result[c*rows:], part[i*rows:][:rows])
		}
	}
	return result, nil
}
