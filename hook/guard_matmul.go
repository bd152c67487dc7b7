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
const smallestOverflow = profile.F16Max / reduce.BlockLen

// smallBound is a bound on a result below which the result itself may be tiny. It
// is the root of a row's length too high, and rows have up to 65,536 weights.
const smallBound = 256 * profile.F16Min

func (g *guard) watchMatmul(m *matmul) {
	if m.Node == m.firstReader {
		m.Watch(func() error { return g.checkFinite(m.Node, m.inputs, m.tokenAxis()) })
	}
	check := func() error { return g.checkMatmul(m, m.measure(m.Tensor)) }
	if m.mayBeSkipped {
		m.graph.producer(m.Src[1]).Watch(func() error {
			m.skipped = m.isSafe()
			return nil
		})
	}
	if g.checkAll || !m.isAttention() && m.weight == nil || g.needs[m.Site.Name].result {
		m.measure(m.Tensor)
		m.Watch(check)
		return
	}
	m.firstReader.Watch(func() error {
		if m.isSafe() {
			return nil
		}
		g.needs[m.Site.Name] = need{result: true}
		g.planned = nil
		m.measure(m.Tensor)
		if m.Node != m.firstReader {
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
	return m.weight.Max <= profile.F16Max && !m.weight.Tiny && slices.Min(m.inputs.MaxAbs) >= profile.F16Min &&
		m.boundPerRMS()*slices.Max(m.inputs.RMS) < nearLimit && m.boundPerRMS()*slices.Min(m.inputs.RMS) >= smallBound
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
	columns := suspectColumns(results)
	if !m.Buffer.IsHost() {
		sums, err := m.nearSums()
		if err != nil {
			return nil, err
		}
		largeWeight := m.weight != nil && m.weight.Max > profile.F16Max
		for c, result := range results.MaxAbs {
			large := result >= nearLimit && (!m.isBounded() || sums[c] == runningSum{})
			input := m.inputs.MaxAbs[m.inputIndex(c)]
			if largeWeight || large || sums[c].value > profile.F16Max || input > profile.F16Max {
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
		return g.noteUnexplained(m.Node, axis.token(indexOf(columns[0], m.Ne)), int64(len(columns)))
	}
	sums, err := m.nearSums()
	if err != nil {
		return err
	}
	experts, err := m.experts()
	if err != nil {
		return err
	}
	v := nodeFaults{guard: g, node: m.Node, results: results}
	result := columnsOf(m.Tensor, nil, len(columns))
	check := func(r matmulColumn) {
		at := indexOf(r.index, m.Ne)
		tensors := m.intermediates(r, sums[r.index])
		if results.Nonfinite[r.index] == 0 && !r.showsClamp(result(at), tensors) {
			return
		}
		f := newFault(m.Node, axis.token(at))
		if experts != nil {
			f.Expert = experts[r.index]
		}
		f.InputMax = maxAbsOf(r.input)
		v.add(r.index, r.result, f, tensors, func(kind profile.Kind) profile.Channel {
			return r.overflowChannel(kind, sums[r.index])
		})
	}
	err = m.recompute(columns, g.weights.files, check)
	if errors.Is(err, ErrUnreadable) {
		err = nil
		for _, c := range columns {
			check(matmulColumn{index: c, input: readColumn(m.Src[1], m.inputOf(c))})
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
func (m *matmul) intermediates(r matmulColumn, running runningSum) []kindMax {
	input := kindMax{profile.Input, maxAbsOf(r.input)}
	output := kindMax{profile.Output, maxAbsOf(r.result)}
	if m.isKQ {
		input.kind, output.kind = profile.Query, profile.Score
	}
	weight := kindMax{kind: profile.Weight}
	if m.weight != nil && !m.Buffer.IsHost() {
		weight.magnitude = m.weight.Max
	}
	accumulator := kindMax{profile.RunningSum, running.value}
	sum := kindMax{profile.BlockSum, reduce.LargestBlockSum(r.input)}
	switch {
	case m.Src[0].Type.IsFloat():
		return []kindMax{input, weight, output, accumulator}
	case m.Buffer.IsHost() && input.magnitude <= 127*profile.F16Max:
		return []kindMax{sum} // the CPU quantizes activations, with an f16 scale
	case input.magnitude > profile.F16Max:
		return []kindMax{input}
	}
	return []kindMax{weight, output, accumulator, sum}
}

// showsClamp reports whether the engine's finite result, got, was clamped. Tensors
// are the intermediates. With no true result, only f16's largest value tells.
func (r matmulColumn) showsClamp(got []float32, tensors []kindMax) bool {
	if r.result == nil {
		return slices.ContainsFunc(got, func(v float32) bool { return isF16Max(abs(v)) })
	}
	if WasClamped(got, r.result) {
		return true
	}
	if firstOverflow(tensors) < 0 {
		return false
	}
	worst := 0
	for row, v := range got {
		if isNearClamp(abs(v), abs(r.result[row])) {
			return true
		}
		if abs(v-r.result[row]) > abs(got[worst]-r.result[worst]) {
			worst = row
		}
	}
	weights, err := r.matrix.Floats(worst, 1)
	return err != nil || abs(got[worst]-r.result[worst]) > roundingError(r.matrix.Type, weights, r.input)
}

// isNearClamp reports whether got is about f16's largest value, as a clamped part
// plus a small one is, while the true magnitude is clearly larger.
func isNearClamp(got, want float32) bool {
	const halfStep, smallPart = 16, 256 // f16's values are 32 apart there
	return want > profile.F16Max+halfStep && abs(got-profile.F16Max) < min(smallPart, (want-profile.F16Max)/2)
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
		largestInput := maxAbsOf(input[from:to])
		largestWeight := maxAbsOf(weights[from:to])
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
	if weight, isWeight := n.graph.weightName(n.source(i)); isWeight {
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
			broken = broken || countNonfinite(row) > 0
		})
	}
	return "", broken
}
