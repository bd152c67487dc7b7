package measure

import (
	"math"
	"slices"
)

// A Typical is the geometric mean of the signals of a node's columns so far. One massive
// activation moves it little.
type Typical struct{ logs moments }

// WorstColumn returns the column of got that is furthest from want's, and its NMSE, which
// is +Inf if a value is not finite. A column that is smaller than is typical, as V is at an
// attention sink, is measured against a typical one.
func (t *Typical) WorstColumn(got, want []float32, rows, threads int) (column int, nmse Figure) {
	errors := Columns(got, want, rows, threads)
	for _, e := range errors {
		if e.Signal > 0 && e.Finite() {
			t.logs.add(math.Log(e.Signal))
		}
	}
	least := math.Exp(t.logs.mean())
	for c, e := range errors {
		if !e.Finite() {
			return c, Figure(math.Inf(1))
		}
		if e.Signal < least {
			e.Signal = least
		}
		if e.NMSE() > nmse {
			column = c
			nmse = e.NMSE()
		}
	}
	return column, nmse
}

// RemovePowerOfTwo divides got by the power of two that most of its values are want's times.
// It goes by the median, since a clamp can halve the few values that make up a column's norm.
func RemovePowerOfTwo(got, want []float32) {
	const samples = 1000
	var exponents []float64
	for i := 0; i < len(want); i += len(want)/samples | 1 {
		if ratio := float64(got[i]) / float64(want[i]); ratio > 0 && Figure(ratio).Finite() {
			exponents = append(exponents, math.Log2(ratio))
		}
	}
	if exponents == nil {
		return
	}
	slices.Sort(exponents)
	factor := float32(math.Exp2(-math.Round(exponents[len(exponents)/2])))
	for i := range got {
		got[i] *= factor
	}
}
