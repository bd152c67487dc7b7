package profile

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// A Problem is what a finding is about.
type Problem string

// The problems, as reports spell them.
const (
	Above     Problem = "above"
	Below     Problem = "below"
	Nonfinite Problem = "nonfinite"
	Near      Problem = "near" // inside the window, within nearFactor of an edge
)

const nearFactor = 2

// A Finding is the worst column of an activation for one problem, or for
// Nonfinite the first.
type Finding struct {
	Problem Problem
	*Column
	Activation *Activation
	Columns    int64   // how many have the problem; 0 for Near
	Edge       float64 // the edge that is passed or near; 0 for Nonfinite
	NMSE       float64 // predicted, for Below
	Gates      bool    // whether it fails a gate
}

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
	// Below, Above and Nonfinite count the columns that fail a gate.
	Below, Above, Nonfinite int64
	// Smallest and Largest are the extremes among the columns that are held to
	// each edge, and nil if there are none.
	Smallest, Largest, FirstNonfinite *Column
	Findings                          []Finding // in graph order
}

// Judge holds the columns of a kind to r.Windows[window]. Only inputs of
// products with a weight are held to the lower edge: a softmax row is small by
// nature.
func (r *Ranges) Judge(kind Kind, window int) Judgement {
	j := Judgement{Window: r.Windows[window]}
	for _, a := range r.Activations {
		if a.Kind != kind {
			continue
		}
		bothEdges := kind == Input && a.Sites[0].HasWeight()
		j.Findings = append(j.Findings, a.findings(j.Window, window, bothEdges)...)
		j.Nonfinite += a.Nonfinite
		j.Above += a.Above[window]
		j.Largest, j.FirstNonfinite = larger(j.Largest, a.Largest), cmp.Or(j.FirstNonfinite, a.FirstNonfinite)
		if bothEdges {
			j.Below += a.Below[window]
			j.Smallest = smaller(j.Smallest, a.Smallest)
		}
	}
	switch {
	case j.Below+j.Above+j.Nonfinite > 0:
		j.Verdict = Fail
	case len(r.Run.Shortfalls(kind)) > 0:
		j.Verdict = Unjudged
	}
	return j
}

func (a *Activation) findings(w Window, window int, bothEdges bool) (list []Finding) {
	add := func(f Finding) {
		f.Activation = a
		list = append(list, f)
	}
	if a.Nonfinite > 0 {
		add(Finding{Problem: Nonfinite, Column: a.FirstNonfinite, Columns: a.Nonfinite, Gates: true})
	}
	if a.Largest == nil {
		return list
	}
	switch largest := float64(a.Largest.MaxAbs); {
	case a.Above[window] > 0:
		add(Finding{Problem: Above, Column: a.Largest, Columns: a.Above[window], Edge: w.High, Gates: true})
	case largest*nearFactor >= w.High && w.Side(largest) == 0:
		add(Finding{Problem: Near, Column: a.Largest, Edge: w.High})
	}
	switch smallest := float64(a.Smallest.MaxAbs); {
	case a.Below[window] > 0:
		add(Finding{Problem: Below, Column: a.Smallest, Columns: a.Below[window], Edge: w.Low, NMSE: w.NMSE(a.Smallest.RMS), Gates: bothEdges})
	case bothEdges && smallest <= w.Low*nearFactor && w.Side(smallest) == 0:
		add(Finding{Problem: Near, Column: a.Smallest, Edge: w.Low})
	}
	return list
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
// of a kind. A run with any can fail a gate but not pass one.
func (r *Run) Shortfalls(kind Kind) (reasons []string) {
	if r.Stopped != "" {
		reasons = append(reasons, r.Stopped)
	}
	switch {
	case r.Tokens < r.TokensPlanned:
		reasons = append(reasons, fmt.Sprintf("%d of %d tokens were evaluated", r.Tokens, r.TokensPlanned))
	case r.ChunksDone < r.ChunksPlanned:
		reasons = append(reasons, fmt.Sprintf("%d of %d chunks were evaluated", r.ChunksDone, r.ChunksPlanned))
	}
	if !slices.ContainsFunc(r.Sites, func(s Site) bool { return s.Columns[kind] > 0 }) {
		reasons = append(reasons, fmt.Sprintf("no %s column was read", kind))
	}
	return append(reasons, r.gaps(kind)...)
}

// gaps gives each reason once: one cause tends to leave a gap in every layer.
func (r *Run) gaps(kind Kind) (reasons []string) {
	sites := map[string][]string{}
	for _, g := range r.Gaps {
		if g.Kind != kind && g.Kind != "" {
			continue
		}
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
