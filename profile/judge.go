package profile

import (
	"cmp"
)

// A Verdict is the answer of a gate. Of several, the greatest prevails.
type Verdict int

// The verdicts.
const (
	Pass     Verdict = iota
	Unjudged         // nothing failed, but not everything was seen
	Fail
)

// A Judgement holds the columns of one kind to one window.
type Judgement struct {
	Window  Window
	Verdict Verdict
	// Below, Above, Nonfinite and Clamped count the columns that fail a gate.
	Below, Above, Nonfinite, Clamped int64
	Span
	FirstNonfinite *Column
	// Extremes are the smallest and the largest column of each activation.
	Extremes []*Column
}

// Judge holds the columns of a kind to r.Windows[window], whatever a policy says.
func (r *Ranges) Judge(kind Kind, window int) Judgement {
	j := Judgement{Window: r.Windows[window]}
	for _, a := range r.WithWeights() {
		if a.Kind != kind {
			continue
		}
		if a.Largest != nil {
			j.Extremes = append(j.Extremes, a.Smallest, a.Largest)
		}
		j.Nonfinite += a.Nonfinite
		j.Clamped += a.Clamped
		j.Above += a.Above[window]
		j.Largest = larger(j.Largest, a.Largest)
		j.FirstNonfinite = cmp.Or(j.FirstNonfinite, a.FirstNonfinite)
		if a.Sites[0].HeldLow(kind) {
			j.Below += a.Below[window]
			j.Smallest = smaller(j.Smallest, a.Smallest)
		}
	}
	j.Verdict = r.verdictOn(j, kind)
	return j
}

// JudgeAtPrescale returns j, a Judgement of the inputs, as it would be at a prescale
// that was not measured.
func (r *Ranges) JudgeAtPrescale(j Judgement, c Cost) Judgement {
	j.Window = c.Window
	j.Below = c.Below
	j.Above = c.Above
	j.Extremes = []*Column{j.Smallest, j.Largest}
	j.Verdict = r.verdictOn(j, Input)
	return j
}

func (r *Ranges) verdictOn(j Judgement, kind Kind) Verdict {
	switch {
	case j.Below+j.Above+j.Nonfinite+j.Clamped > 0:
		return Fail
	case len(r.AllShortfalls(kind)) > 0 || r.Run.HasUnrepairedFault() || len(r.Run.NonfiniteWeights) > 0:
		return Unjudged
	}
	return Pass
}

// HeldLow reports whether the site's columns of a kind are held to the lower edge.
// The input of a matmul with no weight is not: a softmax row is small by nature.
func (s *Site) HeldLow(kind Kind) bool {
	return kind.HasLowerEdge() && (kind != Input || s.HasWeight())
}
