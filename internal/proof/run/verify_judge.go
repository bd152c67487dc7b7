//go:build cgo

package run

import (
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/profile"
)

const (
	// roundingMargin is how many times the cost of rounding a column may be off by.
	roundingMargin = 4
	// singleColumnMargin is how many times its limit one column may be off by, if the columns
	// of its node are within theirs on average. Where a sum all but cancels, a
	// healthy f16 accumulator leaves the odd column above 5e-4.
	singleColumnMargin = 16
)

// A nodeResult is a backend's result beside the reference's.
type nodeResult struct {
	got, want []float32
	rows      int
	errs      []measure.Error
	runs      []int     // how many of the columns each run of the node made
	operand   ggml.Type // what the activations are rounded to suit
	// recompute returns the reference's result for some columns, with their activations altered.
	recompute func(columns []int, alter func([]float32)) ([]float32, error)
	// largest returns the magnitude of what a column was made of.
	largest func(column int) float32
}

func (s nodeResult) column(values []float32, i int) []float32 { return values[i*s.rows:][:s.rows] }

// limits returns each column's. What rounding must cost takes another matmul, so
// it is found only for the columns that are near enough to need it.
func (s nodeResult) limits(limit float64) ([]float64, error) {
	limits := slices.Repeat([]float64{limit}, len(s.errs))
	near := slices.DeleteFunc(hook.Indices(len(s.errs)), func(c int) bool {
		return !s.errs[c].Finite() || s.errs[c].NMSE().Within(limit/roundingMargin)
	})
	costs, err := s.nmseFromAltered(s.want, near, rounding(s.operand))
	for i, cost := range costs {
		if cost.Finite() {
			limits[near[i]] = max(limit, roundingMargin*float64(cost))
		}
	}
	first := 0
	for _, n := range s.runs {
		var used measure.Figure
		for c := first; c < first+n; c++ {
			used += s.errs[c].NMSE() / measure.Figure(limits[c])
		}
		for c := first; c < first+n && used.Within(float64(n)); c++ {
			// An overflow is in one column by nature, and a slight clamp would fit the margin.
			if s.errs[c].NMSE().Within(limits[c]) || !s.exceedsF16(c) {
				limits[c] *= float64(min(n, singleColumnMargin))
			}
		}
		first += n
	}
	return limits, err
}

// exceedsF16 reports whether a column's input or its true result exceeds f16's range.
func (s nodeResult) exceedsF16(c int) bool {
	return max(s.largest(c), maxAbs(s.column(s.want, c))) > profile.F16Max
}

// judge compares each column's error with its limit, and tells a clamp from other wrong results.
func (s nodeResult) judge(limit float64) ([]proof.Column, error) {
	limits, err := s.limits(limit)
	if err != nil {
		return nil, err
	}
	columns := make([]proof.Column, len(limits))
	var wrong []int
	for c := range columns {
		columns[c] = proof.NewColumn(s.errs[c], limits[c])
		switch {
		case columns[c].Outcome != proof.Wrong:
		case hook.WasClamped(s.column(s.got, c), s.column(s.want, c)):
			columns[c].Outcome = proof.Clamped
		case s.largest(c) > profile.F16Max:
			wrong = append(wrong, c)
		}
	}
	// A clamp of the activation leaves no mark on the result, but explains it.
	distances, err := s.nmseFromAltered(s.got, wrong, clampToF16)
	for i, distance := range distances {
		c := &columns[wrong[i]]
		if distance.Within(float64(c.Limit)) {
			c.Outcome = proof.Clamped
		}
	}
	return columns, err
}

// nmseFromAltered returns how far some columns of values are from what altered
// activations give, as an NMSE on the reference's scale.
func (s nodeResult) nmseFromAltered(values []float32, columns []int, alter func([]float32)) ([]measure.Figure, error) {
	if len(columns) == 0 {
		return nil, nil
	}
	recomputed, err := s.recompute(columns, alter)
	if err != nil {
		return nil, err
	}
	figures := make([]measure.Figure, len(columns))
	for i, c := range columns {
		noise := measure.Between(s.column(recomputed, i), s.column(values, c)).Noise
		figures[i] = measure.Error{Noise: noise, Signal: s.errs[c].Signal}.NMSE()
	}
	return figures, nil
}

// repair puts the reference's values in the place of the columns that failed, so
// that later nodes are checked on true activations and not on NaN.
func (s nodeResult) repair(n *hook.Node, columns []proof.Column) {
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
