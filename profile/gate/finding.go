package gate

import (
	"cmp"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// A Problem is what a finding is about.
type Problem string

// The problems, as reports spell them.
const (
	Above     Problem = "above"
	Below     Problem = "below"
	Nonfinite Problem = "nonfinite"
	Clamped   Problem = "clamped" // a result of exactly 65504
	Lossy     Problem = "lossy"   // in range, but a cache's type is too coarse for it
	Near      Problem = "near"    // inside the window, within nearFactor of an edge
)

const nearFactor = 2

// A Finding is the worst column of an activation for one problem, or for
// Nonfinite and Clamped the first.
type Finding struct {
	Problem Problem
	Kind    profile.Kind // empty for a fault that is no overflow
	*profile.Column
	// Either Activation and Limit are set, or Fault.
	Activation *profile.Activation
	Limit      Limit
	Fault      *profile.Fault

	Columns int64   // how many have the problem; 0 for Near and Lossy
	Edge    float64 // the edge that is exceeded or near, margin included; else 0
	NMSE    float64 // predicted, for a Below that is outside the window itself
	Gates   bool    // whether it fails a gate
	// Loss is set for Lossy.
	Loss *CacheLoss
	// Backends names those of the policy's backends on which it fails.
	Backends []string
}

// Damage reports whether the engine went wrong, as opposed to a backend that might.
func (f *Finding) Damage() bool { return f.Problem == Nonfinite || f.Problem == Clamped }

// damageOf returns an activation's NaN, inf and clamps, which fail any gate.
func damageOf(a *profile.Activation) (list []Finding) {
	add := func(problem Problem, first *profile.Column, columns int64) {
		if columns > 0 {
			f := Finding{Problem: problem, Kind: a.Kind, Activation: a, Column: first, Columns: columns, Gates: true}
			list = append(list, f)
		}
	}
	add(Nonfinite, a.FirstNonfinite, a.Nonfinite)
	add(Clamped, a.FirstClamped, a.Clamped)
	return list
}

// atTop returns the finding at limit's upper edge, whose Problem is empty if there is
// none. A bound proves nothing large.
func atTop(r *profile.Ranges, a *profile.Activation, limit Limit) Finding {
	f := Finding{Kind: a.Kind, Activation: a, Limit: limit, Column: a.Largest}
	if a.Largest == nil || a.Largest.Bound || a.Clamped > 0 && a.Largest.MaxAbs == profile.F16Max {
		return f
	}
	above := a.Above[slices.Index(r.Windows, limit.inner())]
	largest := float64(a.Largest.MaxAbs)
	switch {
	case above > 0:
		f.Problem = Above
		f.Columns = above
		f.Edge = limit.inner().High
		f.Gates = limit.Gates
	case largest*nearFactor >= limit.Window.High && limit.Window.Side(largest) == 0:
		f.Problem, f.Edge = Near, limit.Window.High
	}
	return f
}

// atBottom is atTop for the lower edge.
func atBottom(r *profile.Ranges, a *profile.Activation, limit Limit) Finding {
	f := Finding{Kind: a.Kind, Activation: a, Limit: limit, Column: a.Smallest}
	if a.Smallest == nil || !a.Kind.HasLowerEdge() {
		return f
	}
	inner := slices.Index(r.Windows, limit.inner())
	below := a.Below[inner]
	smallest := float64(a.Smallest.MaxAbs)
	switch {
	case below > 0:
		f.Problem = Below
		f.Columns = below
		f.Edge = limit.inner().Low
		if limit.Below.NMSE != nil {
			f.Column = a.Costliest[inner]
		}
		nmse := limit.Window.ColumnNMSE(f.Column)
		if limit.Below.NMSE != nil || smallest < limit.Window.Low {
			f.NMSE = nmse
		}
		f.Gates = limit.Gates && limit.Lower && !limit.Below.allows(float64(below)/float64(a.Columns), nmse)
	case limit.Lower && smallest <= limit.Window.Low*nearFactor && limit.Window.Side(smallest) == 0:
		f.Problem, f.Edge = Near, limit.Window.Low
	}
	return f
}

func (a Allowance) allows(share, nmse float64) bool {
	return a != Allowance{} && (a.Share == nil || share <= *a.Share) && (a.NMSE == nil || nmse <= *a.NMSE)
}

// findingsOf returns an activation's findings. The sites that share it may be
// held to different things, and at each edge the worst stands for them all.
func findingsOf(r *profile.Ranges, a *profile.Activation, limits func(*profile.Site) []Limit) []Finding {
	list := damageOf(a)
	if a.Largest == nil {
		return list
	}
	for _, edge := range []func(*profile.Ranges, *profile.Activation, Limit) Finding{atTop, atBottom} {
		var worst Finding
		for _, s := range a.Sites {
			for _, limit := range limits(s) {
				f := edge(r, a, limit)
				if f.severity() > worst.severity() {
					f.Column = f.At(s)
					worst = f
				}
			}
		}
		if worst.Problem != "" {
			list = append(list, worst)
		}
	}
	return list
}

func (f *Finding) severity() int {
	switch {
	case f.Gates:
		return 3
	case f.Problem == "":
		return 0
	case f.Problem == Near:
		return 1
	}
	return 2
}

// withFaults puts a run's faults among findings that are in graph order. The
// first fault stands first, and the others ahead of their site's findings. A
// fault takes the place of the damage that it left in its own site's output.
func withFaults(findings []Finding, run *profile.Run, allowRepaired bool) []Finding {
	order := map[string]int{}
	for i := range run.Sites {
		order[run.Sites[i].Name] = i
	}
	type placed struct {
		at int
		Finding
	}
	type damage struct {
		site    string
		problem Problem
	}
	var all []placed
	explained := map[damage]bool{}
	at := -1
	for i := range run.Faults {
		f := findingOf(&run.Faults[i])
		f.Gates = !allowRepaired || !f.Fault.Repaired
		explained[damage{f.Site.Name, f.Problem}] = f.Gates
		if site, known := order[f.Site.Name]; known && i > 0 { // any other node follows the fault before it
			at = site
		}
		all = append(all, placed{at, f})
	}
	for _, f := range findings {
		switch {
		case f.Kind == profile.Weight && f.Damage(): // it is no site's, and comes before them all
			all = append(all, placed{-1, f})
		case f.Kind == profile.Weight: // what the run itself saw says more
			all = append(all, placed{len(run.Sites), f})
		case f.Kind != profile.Output || !explained[damage{f.Site.Name, f.Problem}]:
			all = append(all, placed{order[f.Activation.First.Name], f})
		}
	}
	slices.SortStableFunc(all, func(a, b placed) int { return cmp.Compare(a.at, b.at) })
	findings = findings[:0]
	for _, p := range all {
		findings = append(findings, p.Finding)
	}
	return findings
}

func findingOf(f *profile.Fault) Finding {
	problem := Nonfinite
	if f.Clamped {
		problem = Clamped
	}
	return Finding{Problem: problem, Kind: f.Kind, Fault: f, Columns: f.Columns, Column: &profile.Column{
		Site:   &profile.Site{Name: f.Site, Layer: f.Layer, Op: f.Op},
		Prompt: f.Prompt, Position: f.Position, Expert: f.Expert, Head: profile.None, MaxAbs: f.Value,
		Channel: f.Channel,
	}}
}
