package proof

import (
	"cmp"
	"slices"

	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

// An Outcome says what became of a column. Of several, the greatest prevails.
type Outcome int

// The outcomes.
const (
	Holds Outcome = iota
	// NoReference is a column that has no finite reference, so the fault
	// lies before it or in its weights.
	NoReference
	Wrong // finite, and its NMSE exceeds the limit
	Clamped
	Nonfinite
)

func (o Outcome) String() string {
	return [...]string{"holds", "spoiled", "wrong", "clamped", "nonfinite"}[o]
}

// MarshalJSON implements json.Marshaler.
func (o Outcome) MarshalJSON() ([]byte, error) { return []byte(`"` + o.String() + `"`), nil }

// A Column is one column of a result, compared with the reference's.
type Column struct {
	Outcome Outcome        `json:"outcome"`
	NMSE    measure.Figure `json:"nmse"`
	Limit   measure.Figure `json:"max_nmse"`
	measure.Place
	// Columns is how many the node computed at once.
	Columns int `json:"columns"`
	// MaxAbs and RMS describe the activation that it was made of; in attention,
	// MaxAbs covers Q, K and V. ResultMaxAbs is the reference's.
	MaxAbs       float32 `json:"max_abs"`
	RMS          float32 `json:"rms"`
	ResultMaxAbs float32 `json:"result_max_abs"`
}

// NewColumn returns the column that has this error, with its outcome under the limit.
func NewColumn(e measure.Error, limit float64) Column {
	c := Column{NMSE: e.NMSE(), Limit: measure.Figure(limit)}
	switch {
	case !measure.Figure(e.Signal).Finite():
		c.Outcome = NoReference
	case !e.Finite():
		c.Outcome = Nonfinite
	case !c.NMSE.Within(limit):
		c.Outcome = Wrong
	}
	return c
}

// Compare is positive if c is worse than other: by outcome, then by its share of
// its limit.
func (c Column) Compare(other Column) int {
	if c.Outcome != other.Outcome || c.Outcome == NoReference || c.Outcome == Nonfinite {
		return cmp.Compare(c.Outcome, other.Outcome)
	}
	return cmp.Compare(c.NMSE/c.Limit, other.NMSE/other.Limit)
}

// A Site is what one site's columns came to. It is judged by its worst column,
// since in a sum over them one massive activation would hide all the others.
type Site struct {
	Name   string `json:"site"`
	Op     string `json:"op"`
	Type   string `json:"type"`  // of the weight, or of K or V
	Shape  []int  `json:"shape"` // likewise, ne[0] first
	Device string `json:"device"`

	Checked int64 `json:"checked"` // columns
	Failed  int64 `json:"failed"`
	// Overall is the NMSE of all the columns as one.
	Overall measure.Figure `json:"overall_nmse"`
	Worst   Column         `json:"worst"`
	// Gap says why some of its columns were not checked, if any were not.
	Gap string `json:"gap,omitempty"`
}

// Ranked returns the sites with the worst first. Those that failed alike stay in
// graph order, where a cause stands before its effects.
func Ranked(sites []Site) []Site {
	return slices.SortedStableFunc(slices.Values(sites), func(a, b Site) int { return b.Worst.Compare(a.Worst) })
}

// Failing returns the sites that do not hold, in graph order.
func Failing(sites []Site) []Site {
	return slices.DeleteFunc(slices.Clone(sites), func(s Site) bool { return s.Worst.Outcome == Holds })
}
