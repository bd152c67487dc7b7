package kernels

import "fmt"

// Activations are the columns of a matmul, laid out as ggml's.
type Activations struct {
	// Values holds the columns one after another, each of the weights' K.
	Values []float32

	// Experts is nil for a MUL_MAT. For a MUL_MAT_ID it holds Slots ids for
	// each token, and the result has a column for each id. Values then has either
	// one column for each token, or several: slot s reads column s modulo their
	// number, as in MUL_MAT_ID.
	Experts []int32
	Slots   int
}

// A routing says what each column of a result is made of.
type routing struct {
	experts         []int32
	tokens          int
	slots, perToken int // a token's columns in the result, and in the activations
}

// route checks the activations against the weights.
func (x Activations) route(m Matrix) (routing, error) {
	columns := len(x.Values) / m.K
	switch {
	case len(x.Values)%m.K != 0:
		return routing{}, fmt.Errorf("%d activations do not make columns of %d", len(x.Values), m.K)
	case len(x.Experts) == 0 && m.experts() > 1 && columns > 0:
		return routing{}, fmt.Errorf("the weights have %d experts, and the activations choose none", m.Experts)
	case len(x.Experts) == 0:
		return routing{experts: make([]int32, columns), tokens: columns, slots: 1, perToken: 1}, nil
	case x.Slots < 1 || len(x.Experts)%x.Slots != 0:
		return routing{}, fmt.Errorf("%d expert ids do not make tokens of %d slots", len(x.Experts), x.Slots)
	}
	r := routing{experts: x.Experts, tokens: len(x.Experts) / x.Slots, slots: x.Slots}
	r.perToken = columns / r.tokens
	if columns == 0 || columns%r.tokens != 0 {
		return routing{}, fmt.Errorf("%d columns do not divide among %d tokens", columns, r.tokens)
	}
	for i, id := range x.Experts {
		if id < 0 || int(id) >= m.experts() {
			return routing{}, fmt.Errorf("token %d chooses expert %d, and the weights have %d",
				i/r.slots, id, m.experts())
		}
	}
	return r, nil
}

// source returns the activation column that a column of the result reads.
func (r routing) source(column int) int {
	return column/r.slots*r.perToken + column%r.slots%r.perToken
}

// sort orders the result's columns by expert. Those of expert e run from
// starts[e] to starts[e+1].
func (r routing) sort(experts int) (order, starts []int) {
	byExpert := make([][]int, experts)
	for column, e := range r.experts {
		byExpert[e] = append(byExpert[e], column)
	}
	starts = []int{0}
	for _, columns := range byExpert {
		order = append(order, columns...)
		starts = append(starts, len(order))
	}
	return order, starts
}
