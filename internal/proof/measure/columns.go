package measure

import "math"

// An Error is a sum of squared differences, with the sum of the squares of the
// reference. Either is NaN or inf if one of its values is.
type Error struct{ Noise, Signal float64 }

// Add takes in another column's error.
func (e *Error) Add(other Error) {
	e.Noise += other.Noise
	e.Signal += other.Signal
}

// NMSE returns the normalized mean squared error. Zeros that match are exact.
func (e Error) NMSE() Figure {
	if e.Noise == 0 {
		return 0
	}
	return Figure(e.Noise / e.Signal)
}

// Finite reports whether every value on both sides was.
func (e Error) Finite() bool { return e.Noise <= math.MaxFloat64 }

// Between returns how far got is from want, which has as many values.
func Between[T float32 | float64](got []float32, want []T) Error {
	var noise, signal float64
	for i, w := range want {
		d := float64(got[i]) - float64(w)
		noise += d * d
		signal += float64(w) * float64(w)
	}
	return Error{noise, signal}
}

// Columns returns the error of each column of rows values.
func Columns(got, want []float32, rows, threads int) []Error {
	errors := make([]Error, len(want)/rows)
	Parallel(threads, len(errors), rows, func(c int) {
		errors[c] = Between(got[c*rows:][:rows], want[c*rows:][:rows])
	})
	return errors
}
