//go:build cgo

package hook

import (
	"errors"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// isTiny reports whether f16 loses a magnitude: it rounds those below its normal range to a few bits or to zero,
// and some GPUs flush them all.
func isTiny(magnitude float32) bool { return magnitude > 0 && magnitude < profile.F16Min }

// checkFlush recomputes the columns of a matmul that f16 may have flushed, and replaces those that it did.
// Otherwise a later column would be taken for a true zero, and a worse underflow would pass where a milder one fails.
func (g *guard) checkFlush(m *matmul, results *reduce.Job) error {
	if m.weight != nil && m.weight.Tiny && !m.Buffer.IsHost() {
		m.noteMayFlush() // the results of single rows, in an f16 accumulator
	}
	columns := m.flushSuspects(results)
	if len(columns) == 0 {
		return nil
	}
	if !g.repair || m.graph.root(m.source(0)).Op() != "NONE" {
		m.noteMayFlush()
		return nil
	}
	result := columnsOf(m.Tensor, nil, len(columns))
	err := m.recompute(columns, g.weights.files, func(r matmulColumn) {
		if isTiny(maxAbsOf(r.result)) {
			m.noteMayFlush() // what follows can lose it yet, as the CPU's table for GELU does
		}
		if wasFlushed(result(indexOf(r.index, m.Ne)), r.result) {
			m.replaceColumn(r.index, r.result)
			g.countFlush(m.Node, m.tokenAxis().token(indexOf(r.index, m.Ne)))
		}
	})
	if errors.Is(err, ErrUnreadable) {
		m.noteMayFlush()
		return nil
	}
	return err
}

// countFlush counts a token's column, unless an earlier graph or another shard does.
func (g *guard) countFlush(n *Node, token int) {
	b := n.Batch()
	if !n.Repeated && !b.isReplay() && !b.PartOf(token).Foreign {
		g.flushed[n.Label()]++
	}
}

// flushSuspects returns the columns of the result that a tiny input, tiny weights
// or their own size may have cost their values.
func (m *matmul) flushSuspects(results *reduce.Job) (columns []int) {
	if m.isAttention() || m.weight != nil && m.weight.Max == 0 {
		return nil // the casts of K and V are checked, and zeros give zeros
	}
	if m.Buffer.IsHost() && m.Src[0].Type == ggml.F32 && m.Src[1].Type == ggml.F32 {
		if slices.ContainsFunc(results.MaxAbs, isTiny) {
			m.noteMayFlush()
		}
		return nil // nothing is narrowed
	}
	tinyWeights := m.weight != nil && m.weight.Below > 0 && m.Src[0].Type != ggml.BF16 && !m.Buffer.IsHost()
	if !tinyWeights && slices.Min(results.MaxAbs) >= profile.F16Min && slices.Min(m.inputs.MaxAbs) >= profile.F16Min {
		return nil
	}
	for c, result := range results.MaxAbs {
		input := m.inputs.MaxAbs[m.inputIndex(c)]
		lost := tinyWeights || input < profile.F16Min || result < profile.F16Min
		if lost && input > 0 && results.Nonfinite[c] == 0 {
			columns = append(columns, c)
		}
	}
	return columns
}

// wasFlushed reports whether got has lost values of want, wholly or in part.
func wasFlushed(got, want []float32) bool {
	if countNonfinite(want) > 0 {
		return false
	}
	for i, v := range got {
		if v == 0 && want[i] != 0 {
			return true
		}
	}
	return exceedsRounding(got, want)
}

// noteMayFlush says that zeros in the node's result, or in what is made of it,
// need not be true ones.
func (n *Node) noteMayFlush() {
	n.mayFlush = true
	n.graph.mayFlush = true
}

// followsFlush reports whether t's zeros can come from a node that may flush. A
// matmul with a weight ends the search, since its own input is asked about.
func (g *Graph) followsFlush(t *ggml.Tensor) bool {
	seen := map[*Node]bool{}
	var search func(*Node) bool
	search = func(n *Node) bool {
		if n == nil || seen[n] {
			return false
		}
		seen[n] = true
		if n.mayFlush || n.IsMatmul() && n.Site.weight != "" {
			return n.mayFlush
		}
		for i, source := range n.Src {
			if source != nil && search(g.byTensor[n.source(i)]) {
				return true
			}
		}
		return false
	}
	return search(g.byTensor[t])
}

// tokensWith returns the tokens that have a column whose magnitude satisfies test, which must be false from
// profile.F16Min up. With no token axis it has -1 for each such column.
func tokensWith(j *reduce.Job, axis tokenAxis, test func(float32) bool) (tokens []int) {
	if slices.Min(j.MaxAbs) >= profile.F16Min || j.Tensor.Ne[0] == 1 {
		return nil
	}
	for c := range j.Tensor.Columns() {
		at := indexOf(c, j.Tensor.Ne)
		if test(j.MaxAbs[j.At(at)]) {
			tokens = append(tokens, axis.token(at))
		}
	}
	if axis.dim == 0 {
		return tokens
	}
	slices.Sort(tokens)
	return slices.Compact(tokens)
}
