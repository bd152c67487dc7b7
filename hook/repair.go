//go:build cgo

package hook

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// atEnd reports whether a magnitude is f16's largest, as a clamp leaves it. A
// kernel with a prescale multiplies that by a power of two, and one with an f32
// accumulator may clamp an inf to f32's largest.
func atEnd(magnitude float32) bool {
	const mantissa = 1<<23 - 1
	return magnitude == math.MaxFloat32 || magnitude >= limit && math.Float32bits(magnitude)&mantissa == math.Float32bits(limit)&mantissa
}

// suspects returns the columns of a result that have NaN or inf, or may be clamped.
func suspects(results *reduce.Job) (columns []int) {
	for i, magnitude := range results.MaxAbs {
		if results.Nonfinite[i] > 0 || atEnd(magnitude) {
			columns = append(columns, i)
		}
	}
	return columns
}

// WasClamped reports whether some element of got is at f16's end, and is not
// just the true one rounded to f16.
func WasClamped(got, want []float32) bool {
	for i, v := range got {
		if atEnd(max(v, -v)) && !(max(v-want[i], want[i]-v) <= max(v, -v)/4096) {
			return true
		}
	}
	return false
}

// A verdict collects the faults among a node's columns, to note them in the
// order of their tokens.
type verdict struct {
	guard   *guard
	node    *Node
	results *reduce.Job
	faults  []profile.Fault
}

// add takes a suspect column with its true value, which is nil if that is not
// known. The fault has its token and its inputs. Tensors are the node's
// intermediates, in the order that a kernel meets them.
func (v *verdict) add(column int, truth []float32, f profile.Fault, tensors []sized) {
	f.Clamped, f.InputsFinite, f.Cause = v.results.Nonfinite[column] == 0, true, profile.CauseKernel
	if f.Clamped && truth != nil && !WasClamped(v.node.Result(column), truth) {
		return
	}
	if i := slices.IndexFunc(tensors, func(t sized) bool { return t.magnitude > limit }); i >= 0 {
		f.Cause, f.Kind, f.Value = profile.CauseOverflow, tensors[i].kind, tensors[i].magnitude
	}
	switch _, _, nonfinite := reduce.Column(truth); {
	case truth == nil:
		if f.Cause == profile.CauseKernel {
			f.Cause = profile.CauseUnknown
		}
	case nonfinite > 0:
		f.Cause, f.Kind, f.Value = profile.CauseArithmetic, "", 0
	case v.guard.repair:
		v.node.Replace(column, truth)
		f.Repaired = true
	}
	v.faults = append(v.faults, f)
}

// sized is the largest magnitude in one kind of tensor.
type sized struct {
	kind      profile.Kind
	magnitude float32
}

func (v *verdict) note() error {
	slices.SortStableFunc(v.faults, func(a, b profile.Fault) int { return cmp.Compare(a.Position, b.Position) })
	var errs []error
	for _, f := range v.faults {
		errs = append(errs, v.guard.note(v.node, f))
	}
	return errors.Join(errs...)
}

func (g *guard) checkProduct(n *Node, inputs, results *reduce.Job) error {
	// What came in bad is no fault of this node.
	columns := slices.DeleteFunc(suspects(results), func(c int) bool {
		at := n.inputOf(c)
		return inputs.Nonfinite[inputs.Index(at[1], at[2], at[3])] > 0
	})
	if len(columns) == 0 {
		return nil
	}
	weight, broken, err := g.brokenSource(n, 0)
	if err != nil {
		return err
	}
	if broken && weight == "" { // K or V
		return g.noteDamage(n, n.tokenAxis().token(indexOf(columns[0], n.Ne)), int64(len(columns)))
	}
	var experts []int32
	if n.IsRouted() {
		if experts, err = n.Experts(); err != nil {
			return err
		}
	}
	v := verdict{guard: g, node: n, results: results}
	judge := func(r Redone) error {
		f := newFault(n, n.tokenAxis().token(indexOf(r.Column, n.Ne)))
		if experts != nil {
			f.Expert = experts[r.Column]
		}
		f.InputMax, _, _ = reduce.Column(r.Input)
		v.add(r.Column, r.Result, f, n.intermediates(r))
		return nil
	}
	if err = n.Redo(columns, g.files, n.graph.hook.F32(), judge); errors.Is(err, ErrUnreadable) {
		for _, c := range columns {
			err = judge(Redone{Column: c, Input: readColumn(n.Src[1], n.inputOf(c))})
		}
	}
	for i := range v.faults {
		if f := &v.faults[i]; broken && f.Cause == profile.CauseArithmetic {
			f.Cause, f.Weight = profile.CauseWeights, weight
		}
	}
	return errors.Join(err, v.note())
}

// intermediates returns what a backend may have narrowed to make a column.
func (n *Node) intermediates(r Redone) []sized {
	input, output := sized{kind: profile.Input}, sized{kind: profile.Output}
	input.magnitude, _, _ = reduce.Column(r.Input)
	output.magnitude, _, _ = reduce.Column(r.Result)
	if softmax := n.softmax(); softmax != nil && softmax.Attention != nil {
		input.kind, output.kind = profile.Query, profile.Score
	}
	sum := sized{profile.BlockSum, reduce.LargestBlockSum(r.Input)}
	switch {
	case n.Src[0].Type.IsFloat():
		return []sized{input, output}
	case n.Buffer.IsHost() && input.magnitude <= 127*limit: // the CPU quantizes activations, with an f16 scale
		return []sized{sum}
	case input.magnitude > limit:
		return []sized{input}
	}
	return []sized{output, sum}
}

// brokenSource reports whether the node's i'th source holds NaN or inf, and
// gives its name if it is a weight.
func (g *guard) brokenSource(n *Node, i int) (weight string, broken bool, err error) {
	t := n.Src[i]
	weight, _ = n.graph.weightName(n.Source(i))
	if known, ok := g.weights[weight]; ok {
		return weight, known, nil
	}
	read, _, ok := g.files.reader(t)
	if !ok || t.Type == ggml.I32 || !t.Type.Decodes() {
		return weight, false, nil
	}
	if broken, err = hasNonfinite(t, read); weight != "" {
		g.weights[weight] = broken
	}
	return weight, broken, err
}

func hasNonfinite(t *ggml.Tensor, read readFunc) (bool, error) {
	for plane := range t.Ne[2] * t.Ne[3] {
		m := matrixOf(t, read, indexOf(plane*t.Ne[1], t.Ne))
		for row, step := 0, max(1, redoValues/4/m.Width); row < m.Rows; row += step {
			values, err := m.Floats(row, min(step, m.Rows-row))
			if _, _, nonfinite := reduce.Column(values); err != nil || nonfinite > 0 {
				return err == nil, err
			}
		}
	}
	return false, nil
}

func (g *guard) checkAttention(n *Node, results *reduce.Job) error {
	axis := findTokenAxis(n.Tensor, n.Batch(), false)
	v := verdict{guard: g, node: n, results: results}
	var damaged []int
	err := n.Attention.Redo(suspects(results), true, func(a Attended) error {
		if !a.Finite {
			damaged = append(damaged, a.Column)
			return nil
		}
		f := newFault(n, axis.token(indexOf(a.Column, n.Ne)))
		f.InputMax = max(a.Query, a.Key, a.Value)
		result, _, _ := reduce.Column(a.Result)
		v.add(a.Column, a.Result, f, []sized{
			{profile.Query, a.Query}, {profile.Key, a.Key}, {profile.Value, a.Value},
			{profile.ValueSum, min(result/a.Share, math.MaxFloat32)}, {profile.Score, a.Score},
		})
		return nil
	})
	if err = errors.Join(err, v.note()); err != nil || damaged == nil {
		return err
	}
	return g.noteDamage(n, axis.token(indexOf(slices.Min(damaged), n.Ne)), int64(len(damaged)))
}
