//go:build cgo

package hook

import (
	"errors"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// smallestOverflow is the least activation that any backend cannot narrow: 32
// of them make a block sum that f16 cannot hold.
const smallestOverflow = limit / reduce.BlockLen

// smallBound is a bound on a result below which the result itself may be tiny. It
// is the root of a row's length too high, and rows have up to 65,536 weights.
const smallBound = 256 * smallestNormal

func (g *guard) watchMatmul(m *matmul) {
	if m.Node == m.first {
		m.Watch(func() error { return g.checkFinite(m.Node, m.inputs, m.tokenAxis()) })
	}
	check := func() error { return g.checkMatmul(m, m.measure(m.Tensor)) }
	if g.always || !m.isAttention() && m.weight == nil {
		m.measure(m.Tensor)
		m.Watch(check)
		return
	}
	m.first.Watch(func() error {
		if m.isSafe() {
			return nil
		}
		m.measure(m.Tensor)
		if m.Node != m.first {
			m.watchFirst(check)
			return nil
		}
		m.runJobs()
		return check()
	})
}

// isSafe reports whether the activation and the weight alone rule out that f16
// overflows or flushes anything.
func (m *matmul) isSafe() bool {
	if slices.Max(m.inputs.MaxAbs) > smallestOverflow {
		return false
	}
	if m.weight == nil {
		return true // attention's, whose K and V are checked at their casts
	}
	return m.weight.Max <= limit && !m.weight.Tiny && slices.Min(m.inputs.MaxAbs) >= smallestNormal &&
		m.reach()*slices.Max(m.inputs.RMS) < nearLimit && m.reach()*slices.Min(m.inputs.RMS) >= smallBound
}

func (g *guard) checkMatmul(m *matmul, results *reduce.Job) error {
	if err := g.restore(m.Node); err != nil || m.readsOverflow() {
		return err
	}
	if err := g.checkOverflow(m, results); err != nil {
		return err
	}
	if m.stale {
		m.runJobs()
	}
	return g.checkFlush(m, results)
}

// overflowSuspects returns the columns of the result that have NaN or inf, or may
// be clamped. The CPU never clamps. A GPU that splits K clamps each part, so there
// any result can be wrong if something on the way to it exceeds the limit.
func (m *matmul) overflowSuspects(results *reduce.Job) ([]int, error) {
	columns := suspects(results)
	if !m.Buffer.IsHost() {
		sums, err := m.nearSums()
		if err != nil {
			return nil, err
		}
		heavy := m.weight != nil && m.weight.Max > limit
		for c, result := range results.MaxAbs {
			large := result >= nearLimit && (!m.isBounded() || sums[c] == runningSum{})
			if heavy || large || sums[c].value > limit || m.inputs.MaxAbs[m.inputIndex(c)] > limit {
				columns = append(columns, c)
			}
		}
		slices.Sort(columns)
	}
	// What came in bad is no fault of this node.
	cameInBad := func(c int) bool { return m.inputs.Nonfinite[m.inputIndex(c)] > 0 }
	return slices.DeleteFunc(slices.Compact(columns), cameInBad), nil
}

func (g *guard) checkOverflow(m *matmul, results *reduce.Job) error {
	columns, err := m.overflowSuspects(results)
	if err != nil || len(columns) == 0 {
		return err
	}
	axis := m.tokenAxis()
	weight, broken := g.brokenSource(m.Node, 0)
	if broken && weight == "" { // K or V
		return g.noteDamage(m.Node, axis.token(indexOf(columns[0], m.Ne)), int64(len(columns)))
	}
	sums, err := m.nearSums()
	if err != nil {
		return err
	}
	var experts []int32
	if m.IsRouted() {
		if experts, err = m.Experts(); err != nil {
			return err
		}
	}
	v := verdict{guard: g, node: m.Node, results: results}
	result := columnsOf(m.Tensor, nil, len(columns))
	judge := func(r Redone) error {
		at := indexOf(r.Column, m.Ne)
		tensors := m.intermediates(r, sums[r.Column])
		if results.Nonfinite[r.Column] == 0 && !r.showsClamp(result(at), tensors) {
			return nil
		}
		f := newFault(m.Node, axis.token(at))
		if experts != nil {
			f.Expert = experts[r.Column]
		}
		f.InputMax, _, _ = reduce.Column(r.Input)
		v.add(r.Column, r.Result, f, tensors)
		return nil
	}
	err = m.Redo(columns, g.weights.files, m.graph.hook.F32(), judge)
	if errors.Is(err, ErrUnreadable) {
		for _, c := range columns {
			err = judge(Redone{Column: c, Input: readColumn(m.Src[1], m.inputOf(c))})
		}
	}
	for i := range v.faults {
		f := &v.faults[i]
		if broken && f.Cause == profile.CauseArithmetic {
			f.Cause = profile.CauseWeights
			f.Weight = weight
		}
	}
	return errors.Join(err, v.note())
}

// intermediates returns what a backend may have narrowed to make a column.
func (m *matmul) intermediates(r Redone, running runningSum) []sized {
	input, output := sized{kind: profile.Input}, sized{kind: profile.Output}
	input.magnitude, _, _ = reduce.Column(r.Input)
	output.magnitude, _, _ = reduce.Column(r.Result)
	if m.makesScores {
		input.kind, output.kind = profile.Query, profile.Score
	}
	weight := sized{kind: profile.Weight}
	if m.weight != nil && !m.Buffer.IsHost() {
		weight.magnitude = m.weight.Max
	}
	accumulator := sized{profile.RunningSum, running.value}
	sum := sized{profile.BlockSum, reduce.LargestBlockSum(r.Input)}
	switch {
	case m.Src[0].Type.IsFloat():
		return []sized{input, weight, output, accumulator}
	case m.Buffer.IsHost() && input.magnitude <= 127*limit: // the CPU quantizes activations, with an f16 scale
		return []sized{sum}
	case input.magnitude > limit:
		return []sized{input}
	}
	return []sized{weight, output, accumulator, sum}
}

// showsClamp reports whether the engine's finite result, got, was clamped. Tensors
// are the intermediates. With no true result, only f16's largest value tells.
func (r Redone) showsClamp(got []float32, tensors []sized) bool {
	if r.Result == nil {
		return slices.ContainsFunc(got, func(v float32) bool { return atEnd(abs(v)) })
	}
	if WasClamped(got, r.Result) {
		return true
	}
	if firstOverflow(tensors) < 0 {
		return false
	}
	worst := 0
	for row, v := range got {
		if stuckAtLimit(abs(v), abs(r.Result[row])) {
			return true
		}
		if abs(v-r.Result[row]) > abs(got[worst]-r.Result[worst]) {
			worst = row
		}
	}
	weights, err := r.matrix.Floats(worst, 1)
	return err != nil || abs(got[worst]-r.Result[worst]) > roundingError(r.matrix.Type, weights, r.Input)
}

// stuckAtLimit reports whether got is about f16's largest value, as a clamped part
// plus a small one is, while the true magnitude is clearly larger.
func stuckAtLimit(got, want float32) bool {
	const halfStep, smallPart = 16, 256 // f16's values are 32 apart there
	return want > limit+halfStep && abs(got-limit) < min(smallPart, (want-limit)/2)
}

// roundingError bounds what a sound kernel's result for one row can be off by.
func roundingError(t ggml.Type, weights, input []float32) (bound float32) {
	const (
		relative  = 0x1p-7    // of each term: both factors rounded to bf16
		quantized = 1.0 / 254 // of a block's largest input: half a step of 8 bits
		widest    = 256       // inputs that share a scale, in Q8_K
	)
	for from := 0; from < len(input); from += widest {
		to := min(len(input), from+widest)
		largestInput, _, _ := reduce.Column(input[from:to])
		largestWeight, _, _ := reduce.Column(weights[from:to])
		for i := from; i < to; i++ {
			bound += relative * abs(weights[i]*input[i])
			if !t.IsFloat() { // with an offset, each input's error meets the block's largest weight
				bound += largestWeight * min(abs(input[i]), quantized*largestInput)
			}
		}
	}
	return bound
}

// brokenSource reports whether the node's i'th source holds NaN or inf, and
// gives its name if it is a weight.
func (g *guard) brokenSource(n *Node, i int) (weight string, broken bool) {
	if weight, isWeight := n.graph.weightName(n.Source(i)); isWeight {
		stats := g.weights.of(n, i)
		return weight, stats != nil && stats.BadRows > 0
	}
	t := n.Src[i]
	if !t.Type.Decodes() {
		return "", false
	}
	read := copyOf(t)
	for plane := range t.Ne[2] * t.Ne[3] {
		matrix := n.withOriginal(t, matrixOf(t, read, indexOf(plane*t.Ne[1], t.Ne)))
		_ = matrix.eachRow(func(row []float32) { // only a file can fail
			_, _, nonfinite := reduce.Column(row)
			broken = broken || nonfinite > 0
		})
	}
	return "", broken
}
