package probe

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

// DefaultLimit is the NMSE that ggml's test-backend-ops allows a matmul.
const DefaultLimit = 5e-4

// An Outcome says what became of a matmul.
type Outcome string

// The outcomes, as JSON spells them.
const (
	Holds       Outcome = "holds"
	Wrong       Outcome = "wrong"     // finite, and its NMSE exceeds the limit
	Clamped     Outcome = "clamped"   // wrong, and the same for any larger input; only a search can tell
	Nonfinite   Outcome = "nonfinite" // NaN or inf; which of them depends only on the weights
	Unsupported Outcome = "unsupported"
	Failed      Outcome = "failed" // the device gave an error, or crashed
)

// Ran reports whether there was a result to judge.
func (o Outcome) Ran() bool { return o != Unsupported && o != Failed }

// A Score is how one result compares with the exact one.
type Score struct {
	Outcome Outcome
	NMSE    float64 // means something only if Measured
	Cause   string  // why it Failed
	// AgainstCPU has, in a sweep, the NMSE against ggml's CPU backend: one value,
	// or none unless both results are finite.
	AgainstCPU []float64
}

// Measured reports whether the result was finite, so that it has an NMSE.
func (s Score) Measured() bool { return s.Outcome == Holds || s.Outcome == Wrong }

// ScoreOfError returns the score of a matmul that gave an error.
func ScoreOfError(err error) Score {
	if errors.Is(err, ErrUnsupported) {
		return Score{Outcome: Unsupported}
	}
	return Score{Outcome: Failed, Cause: err.Error()}
}

// Compare scores a result by its NMSE against want.
func Compare[T float32 | float64](got []float32, want []T, limit float64) Score {
	switch {
	case len(got) != len(want) || len(got) == 0:
		return ScoreOfError(fmt.Errorf("the result has %d values, not %d", len(got), len(want)))
	case slices.ContainsFunc(got, func(v float32) bool { return !finite(v) }):
		return Score{Outcome: Nonfinite}
	}
	s := Score{Outcome: Wrong, NMSE: float64(measure.Between(got, want).NMSE())}
	if s.NMSE <= limit {
		s.Outcome = Holds
	}
	return s
}

func finite(v float32) bool { return measure.Figure(v).Finite() }
