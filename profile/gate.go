package profile

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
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
	// Smallest and Largest are the extremes among the columns that are held to
	// each edge, and nil if there are none.
	Smallest, Largest, FirstNonfinite *Column
	Findings                          []Finding // in graph order
}

// Judge holds the columns of a kind to r.Windows[window], whatever a policy says.
func (r *Ranges) Judge(kind Kind, window int) Judgement {
	j := Judgement{Window: r.Windows[window]}
	holds := func(s *Site) []Hold { return []Hold{plainHold(j.Window, s, kind)} }
	for _, a := range r.Activations {
		if a.Kind != kind {
			continue
		}
		j.Findings = append(j.Findings, r.findings(a, holds)...)
		j.Nonfinite += a.Nonfinite
		j.Clamped += a.Clamped
		j.Above += a.Above[window]
		j.Largest, j.FirstNonfinite = larger(j.Largest, a.Largest), cmp.Or(j.FirstNonfinite, a.FirstNonfinite)
		if holds(a.Sites[0])[0].Lower {
			j.Below += a.Below[window]
			j.Smallest = smaller(j.Smallest, a.Smallest)
		}
	}
	switch {
	case j.Below+j.Above+j.Nonfinite+j.Clamped > 0:
		j.Verdict = Fail
	case len(r.Run.Shortfalls(kind)) > 0 || r.Run.Spoiled():
		j.Verdict = Unjudged
	}
	return j
}

// Prescales returns the exponents between which every prescale holds the
// finite values that j judged. Its own window plays no part. If no prescale
// holds them, least > most. An edge that no column is held to gives an infinity.
func (j Judgement) Prescales() (least, most float64) {
	least, most = math.Inf(-1), math.Inf(+1)
	if j.Smallest != nil {
		// f16Low is a power of two, so the exponents alone decide.
		least = math.Logb(f16Low) - math.Logb(float64(j.Smallest.MaxAbs))
	}
	if j.Largest != nil {
		v := float64(j.Largest.MaxAbs)
		if most = math.Logb(f16High) - math.Logb(v); Prescaled(int(most)).Side(v) > 0 {
			most--
		}
	}
	return least, most
}

// Shortfalls gives each reason why the run cannot vouch for all of its columns
// of some kinds. A run with any can fail a gate but not pass one.
func (r *Run) Shortfalls(kinds ...Kind) (reasons []string) {
	if r.Stopped != "" {
		reasons = append(reasons, r.Stopped)
	}
	reasons = append(reasons, r.missingShards()...)
	switch {
	case r.Tokens < r.TokensPlanned:
		reasons = append(reasons, fmt.Sprintf("%d of %d tokens were evaluated", r.Tokens, r.TokensPlanned))
	case r.ChunksDone < r.ChunksPlanned:
		reasons = append(reasons, fmt.Sprintf("%d of %d chunks were evaluated", r.ChunksDone, r.ChunksPlanned))
	}
	var unrecorded []string
	for _, kind := range kinds {
		switch {
		case kind != Input && !slices.Contains(r.Kinds, kind):
			unrecorded = append(unrecorded, string(kind))
		case !r.Has(kind) && (kind == Input || kind == Output): // a model can lack any other kind
			reasons = append(reasons, fmt.Sprintf("no %s column was read", kind))
		}
	}
	if unrecorded != nil {
		reasons = append(reasons, "the run did not record "+strings.Join(unrecorded, ", "))
	}
	return append(reasons, r.GapsIn(kinds...)...)
}

// Has reports whether the run has a column of a kind.
func (r *Run) Has(kind Kind) bool {
	return slices.ContainsFunc(r.Sites, func(s Site) bool { return s.Columns[kind] > 0 })
}

// Spoiled reports whether a fault was left as it was, so that what came after it
// was measured on noise.
func (r *Run) Spoiled() bool {
	return slices.ContainsFunc(r.Faults, func(f Fault) bool { return !f.Repaired })
}

// GapsIn gives the reasons for the gaps in some kinds, each once: one cause
// tends to leave a gap in every layer.
func (r *Run) GapsIn(kinds ...Kind) (reasons []string) {
	sites, seen := map[string][]string{}, map[[2]string]bool{}
	for _, g := range r.Gaps {
		key := [2]string{g.Reason, g.Site}
		if g.Kind != "" && !slices.Contains(kinds, g.Kind) || seen[key] {
			continue
		}
		seen[key] = true
		if sites[g.Reason] == nil {
			reasons = append(reasons, g.Reason)
		}
		sites[g.Reason] = append(sites[g.Reason], g.Site)
	}
	for i, reason := range reasons {
		switch at := sites[reason]; {
		case at[0] == "":
		case len(at) == 1:
			reasons[i] = fmt.Sprintf("%s: %s", at[0], reason)
		default:
			reasons[i] = fmt.Sprintf("%s and %d more: %s", at[0], len(at)-1, reason)
		}
	}
	return reasons
}
