//go:build cgo

package run

import (
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/proof"
	"github.com/rangeprof/rangeprof/proof/measure"
)

// roundingMargin is how many times the cost of rounding a column may be off by.
const roundingMargin = 4

// A subject is a backend's result beside the reference's.
type subject struct {
	got, want []float32
	rows      int
	errs      []measure.Error
	operand   ggml.Type // what the activations are rounded to suit
	// redo returns the reference's result for some columns, with their activations altered.
	redo func(columns []int, alter func([]float32)) ([]float32, error)
	// largest returns the magnitude of what a column was made of.
	largest func(column int) float32
}

func (s subject) column(values []float32, i int) []float32 { return values[i*s.rows:][:s.rows] }

// judge holds each column to the limit. What rounding must cost takes another
// product, so it is found only for the columns that need the allowance.
func (s subject) judge(limit float64) ([]proof.Column, error) {
	columns := judgeAll(s.errs, limit)
	holds := func(c int) bool { return columns[c].Outcome != proof.Wrong }
	wrong := slices.DeleteFunc(hook.Indices(len(columns)), holds)
	costs, err := s.against(s.want, wrong, rounding(s.operand))
	if err != nil {
		return nil, err
	}
	for i, c := range wrong {
		if allowed := roundingMargin * costs[i]; allowed.Finite() {
			columns[c] = proof.Judge(s.errs[c], max(limit, float64(allowed)))
		}
		if !holds(c) && hook.WasClamped(s.column(s.got, c), s.column(s.want, c)) {
			columns[c].Outcome = proof.Clamped
		}
	}
	// A clamp of the activation leaves no mark on the result, but explains it.
	wrong = slices.DeleteFunc(wrong, func(c int) bool { return holds(c) || s.largest(c) <= halfMax })
	misfits, err := s.against(s.got, wrong, clampToHalf)
	for i, misfit := range misfits {
		if c := &columns[wrong[i]]; misfit.Within(float64(c.Limit)) {
			c.Outcome = proof.Clamped
		}
	}
	return columns, err
}

// against returns how far some columns of values are from what altered
// activations give, as an NMSE on the reference's scale.
func (s subject) against(values []float32, columns []int, alter func([]float32)) ([]measure.Figure, error) {
	if len(columns) == 0 {
		return nil, nil
	}
	redone, err := s.redo(columns, alter)
	if err != nil {
		return nil, err
	}
	figures := make([]measure.Figure, len(columns))
	for i, c := range columns {
		noise := measure.Columns(s.column(redone, i), s.column(values, c), s.rows, 1)[0].Noise
		figures[i] = measure.Error{Noise: noise, Signal: s.errs[c].Signal}.NMSE()
	}
	return figures, nil
}

// repair puts the reference's values in the place of the columns that failed, so
// that later nodes are checked on true activations and not on NaN.
func (s subject) repair(n *hook.Node, columns []proof.Column) {
	repaired := false
	for i, c := range columns {
		if c.Outcome >= proof.Wrong {
			copy(s.column(s.got, i), s.column(s.want, i))
			repaired = true
		}
	}
	if repaired {
		n.ReplaceAll(s.got)
	}
}
