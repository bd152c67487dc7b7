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

// atEnd reports whether a magnitude is f16's largest, as a clamp leaves it. A
// kernel with a prescale multiplies that by a power of two, and one with an f32
// accumulator may clamp an inf to f32's largest.
func atEnd(magnitude float32) bool {
	const mantissa = 1<<23 - 1
	sameMantissa := math.Float32bits(magnitude)&mantissa == math.Float32bits(limit)&mantissa
	return magnitude == math.MaxFloat32 || magnitude >= limit && sameMantissa
}

// suspects returns the columns of a result that have NaN or inf, or may be clamped.
func suspects(results *reduce.Job) (columns []int) {
	for c := range results.MaxAbs {
		if isSuspect(results, c) {
			columns = append(columns, c)
		}
	}
	return columns
}

func isSuspect(results *reduce.Job, column int) bool {
	return results.Nonfinite[column] > 0 || atEnd(results.MaxAbs[column])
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

// add takes a wrong column with its true value, which is nil if that is not
// known. The fault has its token and its inputs. Tensors are the node's
// intermediates, in the order that a kernel meets them.
func (v *verdict) add(column int, truth []float32, f profile.Fault, tensors []sized) {
	f.Clamped = v.results.Nonfinite[column] == 0
	f.InputsFinite = true
	f.Cause = profile.CauseKernel
	if i := firstOverflow(tensors); i >= 0 {
		f.Cause = profile.CauseOverflow
		f.Kind = tensors[i].kind
		f.Value = tensors[i].magnitude
	}
	_, _, nonfinite := reduce.Column(truth)
	switch {
	case truth == nil:
		if f.Cause == profile.CauseKernel {
			f.Cause = profile.CauseUnknown
		}
	case nonfinite > 0:
		f.Cause = profile.CauseArithmetic
		f.Kind = ""
		f.Value = 0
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

// firstOverflow returns the index of the first tensor that f16 cannot hold, or -1.
func firstOverflow(tensors []sized) int {
	return slices.IndexFunc(tensors, func(t sized) bool { return t.magnitude > limit })
}

func (v *verdict) note() error {
	slices.SortStableFunc(v.faults, func(a, b profile.Fault) int { return cmp.Compare(a.Position, b.Position) })
	var errs []error
	for _, f := range v.faults {
		errs = append(errs, v.guard.note(v.node, f))
	}
	return errors.Join(errs...)
}

// checkAttention computes again the columns of flash attention that have NaN or inf
// or may be clamped, and those whose query f16 cannot hold: that can turn scores
// into -inf with no NaN.
func (g *guard) checkAttention(n *Node, queries, results *reduce.Job) error {
	if err := g.restore(n); err != nil || n.readsOverflow() {
		return err
	}
	columns := suspects(results)
	if queries != nil && slices.Max(queries.MaxAbs) > limit {
		columns = slices.DeleteFunc(Indices(n.Columns()), func(c int) bool {
			at := indexOf(c, n.Ne) // Q has tokens before heads
			return queries.MaxAbs[queries.Index(at[2], at[1], at[3])] <= limit && !isSuspect(results, c)
		})
	}
	axis := findTokenAxis(n.Tensor, n.Batch(), false)
	v := verdict{guard: g, node: n, results: results}
	var damaged []int
	err := n.Attention.Redo(columns, true, func(a Attended) error {
		if !a.Finite {
			damaged = append(damaged, a.Column)
			return nil
		}
		got := n.Result(a.Column)
		wrong := WasClamped(got, a.Result) || a.Query > limit && isFarOff(got, a.Result)
		if results.Nonfinite[a.Column] == 0 && !wrong {
			return nil
		}
		f := newFault(n, axis.token(indexOf(a.Column, n.Ne)))
		f.InputMax = max(a.Query, a.Key, a.Value)
		result, _, _ := reduce.Column(a.Result)
		v.add(a.Column, a.Result, f, []sized{
			{profile.Query, a.Query}, {profile.Key, a.Key}, {profile.Value, a.Value},
			{profile.ValueSum, max(a.Peak, min(result/a.Share, math.MaxFloat32))}, {profile.Score, a.Score},
		})
		return nil
	})
	err = errors.Join(err, v.note())
	if err != nil || damaged == nil {
		return err
	}
	return g.noteDamage(n, axis.token(indexOf(slices.Min(damaged), n.Ne)), int64(len(damaged)))
}

// isFarOff reports whether got is further from want than ordinary rounding makes it.
func isFarOff(got, want []float32) bool {
	const rounding = 1.0 / 16 // several times the error of 8-bit activations
	largest, _, _ := reduce.Column(want)
	for i, v := range got {
		if abs(v-want[i]) > rounding*largest {
			return true
		}
	}
	return false
}
