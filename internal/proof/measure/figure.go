// Package measure has the arithmetic that every proof shares: how far logits are
// from a base's, and how far a matmul's columns are from the reference's.
//
// Nothing here steps over a NaN. A figure that one went into is NaN, and
// [Figure.Within] is false for it.
package measure

import (
	"encoding/json"
	"math"
)

// A Figure is a measured number. In JSON it is null unless it is finite.
type Figure float64

// Within reports whether the figure is a number, and at most limit.
func (f Figure) Within(limit float64) bool { return float64(f) <= limit }

// Finite reports whether the figure is neither NaN nor inf.
func (f Figure) Finite() bool { return math.Abs(float64(f)) <= math.MaxFloat64 }

// MarshalJSON implements [json.Marshaler].
func (f Figure) MarshalJSON() ([]byte, error) {
	if !f.Finite() {
		return []byte("null"), nil
	}
	return json.Marshal(float64(f))
}
