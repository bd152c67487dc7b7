package plan

import "github.com/rangeprof/rangeprof/internal/fix/solve"

// gatedUnits multiply a function of the gate by the other half as it is. Those that clamp are not among them.
var gatedUnits = map[string]bool{"SWIGLU": true, "GEGLU": true, "GEGLU_ERF": true, "GEGLU_QUICK": true, "REGLU": true}

// applyRule returns the exponents of a node's result, and adds what its operation
// asks of its sources. An operation that has no rule keeps all of them as they are.
func (w *walk) applyRule(i int) exponents {
	t := &w.graph[i]
	switch t.Op {
	case "RELU", "LEAKY_RELU", "NEG", "ABS", "CONT", "DUP":
		return w.operand(t, 0)
	case "PERMUTE", "TRANSPOSE", "ROPE", "ROPE_BACK", "REPEAT", "PAD", "ROLL", "TRI", "DIAG",
		"SUM", "SUM_ROWS", "CUMSUM", "MEAN", "POOL_1D", "POOL_2D":
		w.pinSources(t, 1)
		return whole(w.whole(t, 0))
	case "RESHAPE":
		return w.joinExperts(w.of(t.Sources[0]))
	case "VIEW":
		return w.view(t)
	case "GET_ROWS":
		return w.getRows(t)
	case "SET_ROWS", "CPY": // the cache is what they overwrite
		return whole(w.whole(t, 0))
	case "IM2COL", "IM2COL_3D": // the first source gives only the shape
		return whole(w.whole(t, 1))
	case "SCALE":
		if t.floatParam(1) == 0 { // the bias
			return w.operand(t, 0)
		}
	case "FILL":
		if t.floatParam(0) == 0 {
			return whole(w.NewVar())
		}
	case "ADD", "SUB":
		return w.elementwise(t, w.equal)
	case "CONCAT", "ACC", "SET", "ADD1":
		return whole(w.equal(w.whole(t, 0), w.whole(t, 1)))
	case "ADD_ID":
		return w.addID(t)
	case "MUL":
		return w.elementwise(t, w.Sum)
	case "DIV":
		return w.elementwise(t, w.difference)
	case "SQR":
		return w.combine(w.operand(t, 0), w.operand(t, 0), w.Sum)
	case "SSM_CONV":
		w.pinSources(t, 2)
		return whole(w.Sum(w.whole(t, 0), w.whole(t, 1)))
	case "MUL_MAT", "MUL_MAT_ID":
		return w.matmul(i)
	case "RMS_NORM", "NORM":
		w.norm(t)
		return whole(solve.Zero)
	case "FLASH_ATTN_EXT":
		w.pinSources(t, 3) // the mask and the sinks
		w.Equate(w.Sum(w.whole(t, 0), w.whole(t, 1)), solve.Zero)
		return whole(w.whole(t, 2))
	}
	if gatedUnits[t.Op] {
		return w.gatedUnit(t)
	}
	w.pinSources(t, 0)
	return whole(solve.Zero)
}

// pinSources keeps a node's sources as they are, from the first'th on.
func (w *walk) pinSources(t *Tensor, first int) {
	for _, source := range t.Sources[first:] {
		if source != Absent {
			w.pin(w.of(source))
		}
	}
}

// whole returns one exponent for all of a node's i'th source.
func (w *walk) whole(t *Tensor, i int) solve.Var { return w.join(w.of(t.Sources[i])) }

// operand returns the exponents of a node's i'th source. It keeps those divisions
// that mean the same in the result.
func (w *walk) operand(t *Tensor, i int) exponents {
	source := &w.graph[t.Sources[i]]
	e := w.of(t.Sources[i])
	if source.Ne[0] != e.width || t.Ne[0] != e.width {
		e = w.joinRows(e)
	}
	if !source.hasColumnsOf(t) {
		e = w.joinExperts(e)
	}
	return e
}

func (w *walk) elementwise(t *Tensor, rule func(a, b solve.Var) solve.Var) exponents {
	a := w.operand(t, 0)
	second := &w.graph[t.Sources[1]]
	if second.Weight == "" || !second.isVector() || second.Ne[0] != t.Ne[0] {
		return w.combine(a, w.operand(t, 1), rule)
	}
	rows := division{cuts: a.cuts, width: t.Ne[0], experts: 1}
	return w.combine(a, w.divideWeight(second, rows, 1), rule)
}

// addID adds to each column the bias of its expert.
func (w *walk) addID(t *Tensor) exponents {
	a := w.operand(t, 0)
	bias := &w.graph[t.Sources[1]]
	if bias.Weight == "" {
		return whole(w.equal(w.join(a), w.whole(t, 1)))
	}
	parts := division{cuts: a.cuts, width: t.Ne[0], experts: bias.Ne[1], routing: t.Sources[2]}
	return w.combine(a, w.divideWeight(bias, parts, 1), w.equal)
}

func (w *walk) matmul(i int) exponents {
	t := &w.graph[i]
	matrix := &w.graph[t.Sources[0]]
	input := w.joinRows(w.of(t.Sources[1]))
	parts := division{cuts: w.findCuts(i), width: t.Ne[0], experts: 1}
	if t.Op == "MUL_MAT_ID" {
		parts.experts = matrix.Ne[2]
		parts.routing = t.Sources[2]
	}
	if t.Op == "MUL_MAT" || !w.graph[t.Sources[1]].hasColumnsOf(t) {
		input = w.joinExperts(input)
	}
	if matrix.Weight == "" || matrix.Ne[2]*matrix.Ne[3] != parts.experts {
		return w.combine(whole(w.whole(t, 0)), input, w.Sum)
	}
	return w.combine(w.divideWeight(matrix, parts, matrix.Ne[0]), input, w.Sum)
}

func (w *walk) view(t *Tensor) exponents {
	source := &w.graph[t.Sources[0]]
	e := w.of(t.Sources[0])
	sameColumns := t.hasColumnsOf(source) && t.Nb == source.Nb && viewOffset(t)+t.Ne[0] <= source.Ne[0]
	if !sameColumns {
		e = w.joinExperts(e)
	}
	if e.cuts == nil {
		return e
	}
	return w.joinRows(e, viewedRows(t, e.width)...)
}

func (w *walk) getRows(t *Tensor) exponents {
	rows := w.whole(t, 0)
	if w.graph[t.Sources[0]].Weight != "" && !w.hasEmbeddings {
		w.Equate(rows, w.residual)
		w.hasEmbeddings = true
	}
	return whole(rows)
}

// norm lets a norm's input move only together with its epsilon, which the file must state.
func (w *walk) norm(t *Tensor) {
	input := w.whole(t, 0)
	switch epsilon := t.floatParam(0); {
	case t.epsilon == inCode:
		w.Equate(input, solve.Zero)
	case epsilon != 0:
		w.Equate(input, w.epsilons[epsilon]) // which is Zero for a value that the file does not have
	}
}

func (w *walk) gatedUnit(t *Tensor) exponents {
	var gate, up exponents
	both := w.of(t.Sources[0])
	switch half := t.Ne[0]; {
	case t.Sources[1] != Absent:
		gate = w.operand(t, 0)
		up = w.operand(t, 1)
	case both.width != 2*half:
		gate = w.joinRows(both)
		up = gate
	default:
		gate = w.joinRows(both, [2]int{0, half})
		up = w.joinRows(both, [2]int{half, 2 * half})
		if t.Params[1] != 0 { // swapped
			gate, up = up, gate
		}
	}
	if t.Op == "REGLU" {
		return w.combine(gate, up, w.Sum)
	}
	w.pin(gate)
	return up
}
