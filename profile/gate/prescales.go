package gate

import (
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// A Fit is the columns that decide which prescales fit. A prescale scales a kernel's
// inputs, its block sums and its accumulator. It reaches nothing else, so a Fit says
// nothing of Q, K, V, scores, the sum over V, casts or weights.
type Fit struct {
	// Span has the smallest input, and the largest of the inputs and of the sums that
	// are narrowed, which can be a bound. Its Prescales are those that are shown to fit,
	// and its Best is the one with the most room.
	profile.Span
	Inputs profile.Span
	// Sum is the largest of those sums that was measured, and so one of BlockSum and
	// Result, which includes running sums. Each is nil if there is none.
	Sum, BlockSum, Result *profile.Column
	SumKind               profile.Kind
}

// Measured is Span without the bounds, which say little of how much room there is.
func (f Fit) Measured() profile.Span { return f.Inputs.Join(profile.Span{Largest: f.Sum}) }

// IsPrescaled reports whether a prescale scales a kind.
func IsPrescaled(kind profile.Kind) bool { return kind == profile.Input || isSum(kind) }

// A NamedFit is the Fit of a role or a site.
type NamedFit struct {
	Name string
	Fit
}

// FitOf returns the Fit of some runs together, on some backends: Backends, or one of them.
func FitOf(backends []Backend, runs ...*profile.Ranges) (all Fit) {
	for _, f := range fitsBy(func(*profile.Site) string { return "all" }, backends, runs) {
		all = f.Fit
	}
	return all
}

// FitsBySite returns the Fit of each site of a run that has inputs, by its name.
func FitsBySite(backends []Backend, run *profile.Ranges) map[string]Fit {
	bySite := map[string]Fit{}
	for _, f := range fitsBy(func(s *profile.Site) string { return s.Name }, backends, []*profile.Ranges{run}) {
		bySite[f.Name] = f.Fit
	}
	return bySite
}

// fitsBy returns a Fit for each name that a site is given, in graph order. Sites that
// are named "" are left out.
func fitsBy(name func(*profile.Site) string, backends []Backend, runs []*profile.Ranges) (fits []NamedFit) {
	index := map[string]int{}
	for i, inputs := range profile.Spans(runs, name) {
		index[inputs.Name] = i
		fits = append(fits, NamedFit{inputs.Name, Fit{Span: inputs.Span, Inputs: inputs.Span}})
	}
	for _, r := range runs {
		for _, a := range r.Activations {
			for _, site := range sitesWithNarrowSum(backends, r, a) {
				if i, named := index[name(site)]; named {
					fits[i].addSum(a.Kind, a.Largest.At(site))
				}
			}
		}
	}
	return fits
}

// sitesWithNarrowSum lists the sites at which an activation is a sum that some backends narrow.
func sitesWithNarrowSum(backends []Backend, r *profile.Ranges, a *profile.Activation) []*profile.Site {
	if !isSum(a.Kind) || a.Largest == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(a.Sites), func(s *profile.Site) bool {
		return narrowestOf(backends, &r.Run.Engine, s, a.Kind) == nil
	})
}

func (f *Fit) addSum(kind profile.Kind, c *profile.Column) {
	f.Span = f.Join(profile.Span{Largest: c})
	isLarger := func(than *profile.Column) bool { return !c.Bound && (than == nil || c.MaxAbs > than.MaxAbs) }
	if isLarger(f.Sum) {
		f.Sum = c
		f.SumKind = kind
	}
	if kind == profile.BlockSum && isLarger(f.BlockSum) {
		f.BlockSum = c
	}
	if kind != profile.BlockSum && isLarger(f.Result) {
		f.Result = c
	}
}

// UnrecordedSums lists the sums that some backends narrow in a run, and that it did not
// record. A Fit then vouches for the inputs alone.
func UnrecordedSums(backends []Backend, run *profile.Run) []profile.Kind {
	return slices.DeleteFunc([]profile.Kind{profile.Output, profile.BlockSum}, func(k profile.Kind) bool {
		return run.Recorded(k) || !narrowsInRun(backends, run, k)
	})
}

// PrescaleShortfalls says why a run may not have seen all that a prescale scales in some backend.
func PrescaleShortfalls(run *profile.Run) []string {
	return run.Shortfalls(new(Policy).gatedIn(run)...)
}
