//go:build cgo

package hook

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// isF16Max reports whether a magnitude is f16's largest, as a clamp leaves it. A
// kernel with a prescale multiplies that by a power of two, and one with an f32
// accumulator may clamp an inf to f32's largest.
func isF16Max(magnitude float32) bool {
	const mantissa = 1<<23 - 1
	sameMantissa := math.Float32bits(magnitude)&mantissa == math.Float32bits(profile.F16Max)&mantissa
	return magnitude == math.MaxFloat32 || magnitude >= profile.F16Max && sameMantissa
}

// suspectColumns returns the columns of a result that have NaN or inf, or may be clamped.
func suspectColumns(results *reduce.Job) (columns []int) {
	for c := range results.MaxAbs {
		if isSuspect(results, c) {
			columns = append(columns, c)
		}
	}
	return columns
}

func isSuspect(results *reduce.Job, column int) bool {
	return results.Nonfinite[column] > 0 || isF16Max(results.MaxAbs[column])
}

// WasClamped reports whether some element of got is f16's largest, and is not just the true one rounded to f16.
func WasClamped(got, want []float32) bool {
	for i, v := range got {
		if isF16Max(abs(v)) && !(abs(v-want[i]) <= abs(v)/4096) {
			return true
		}
	}
	return false
}

// A nodeFaults collects the faults among a node's columns, to note them in the order of their tokens.
type nodeFaults struct {
	guard   *guard
	node    *Node
	results *reduce.Job
	faults  []profile.Fault
}

// add takes a wrong column with its true value, which is nil if that is not
// known. The fault has its token and its inputs. Tensors are the node's
// intermediates, in the order that a kernel meets them, and channel finds that of one.
func (v *nodeFaults) add(
	column int, truth []float32, f profile.Fault, tensors []kindMax, channel func(profile.Kind) profile.Channel,
) {
	f.Clamped = v.results.Nonfinite[column] == 0
	f.InputsFinite = true
	f.Cause = profile.CauseKernel
	if i := firstOverflow(tensors); i >= 0 {
		f.Cause = profile.CauseOverflow
		f.Kind = tensors[i].kind
		f.Value = tensors[i].magnitude
	}
	switch {
	case truth == nil:
		if f.Cause == profile.CauseKernel {
			f.Cause = profile.CauseUnknown
		}
	case countNonfinite(truth) > 0:
		f.Cause = profile.CauseArithmetic
		f.Kind = ""
		f.Value = 0
	case v.guard.repair:
		v.node.replaceColumn(column, truth)
		f.Repaired = true
	}
	f.Channel = channel(f.Kind)
	v.faults = append(v.faults, f)
}

// A kindMax is the largest magnitude in one kind of tensor.
type kindMax struct {
	kind      profile.Kind
	magnitude float32
}

// firstOverflow returns the index of the first tensor that f16 cannot hold, or -1.
func firstOverflow(tensors []kindMax) int {
	return slices.IndexFunc(tensors, func(t kindMax) bool { return t.magnitude > profile.F16Max })
}

func (v *nodeFaults) note() error {
	slices.SortStableFunc(v.faults, func(a, b profile.Fault) int {
		return cmp.Or(cmp.Compare(a.Prompt, b.Prompt), cmp.Compare(a.Position, b.Position))
	})
	var errs []error
	for _, f := range v.faults {
		errs = append(errs, v.guard.note(v.node, f))
	}
	return errors.Join(errs...)
}

// checkAttention recomputes the columns of flash attention that have NaN or inf
// or may be clamped, and those whose query f16 cannot hold: that can turn scores
// into -inf with no NaN.
func (g *guard) checkAttention(n *Node, queries, results *reduce.Job) error {
	if err := g.restore(n); err != nil || n.readsOverflow() {
		return err
	}
	columns := suspectColumns(results)
	if queries != nil && slices.Max(queries.MaxAbs) > profile.F16Max {
		columns = slices.DeleteFunc(Indices(n.Columns()), func(c int) bool {
			at := indexOf(c, n.Ne) // Q has tokens before heads
			return queries.MaxAbs[queries.Index(at[2], at[1], at[3])] <= profile.F16Max && !isSuspect(results, c)
		})
	}
	axis := findTokenAxis(n.Tensor, n.Batch(), false)
	v := nodeFaults{guard: g, node: n, results: results}
	var cameInBad []int
	err := n.Attention.recompute(columns, true, func(a AttentionColumn) {
		if !a.Finite {
			cameInBad = append(cameInBad, a.Column)
			return
		}
		got := n.resultColumn(a.Column)
		wrong := WasClamped(got, a.Result) || a.Query > profile.F16Max && exceedsRounding(got, a.Result)
		if results.Nonfinite[a.Column] == 0 && !wrong {
			return
		}
		f := newFault(n, axis.token(indexOf(a.Column, n.Ne)))
		f.InputMax = max(a.Query, a.Key, a.Value)
		valueSum := max(a.peak, min(maxAbsOf(a.Result)/a.maxProb, math.MaxFloat32))
		v.add(a.Column, a.Result, f, []kindMax{
			{profile.Query, a.Query}, {profile.Key, a.Key}, {profile.Value, a.Value},
			{profile.ValueSum, valueSum}, {profile.Score, a.maxScore},
		}, func(kind profile.Kind) profile.Channel { return a.overflowChannel(n, kind) })
	})
	err = errors.Join(err, v.note())
	if err != nil || cameInBad == nil {
		return err
	}
	return g.noteUnexplained(n, axis.token(indexOf(slices.Min(cameInBad), n.Ne)), int64(len(cameInBad)))
}

// exceedsRounding reports whether got is further from want than ordinary rounding makes it.
func exceedsRounding(got, want []float32) bool {
	const rounding = 1.0 / 16 // several times the error of 8-bit activations
	largest := maxAbsOf(want)
	for i, v := range got {
		if abs(v-want[i]) > rounding*largest {
			return true
		}
	}
	return false
}
