package gate

import (
	"cmp"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// lowestExponent is the exponent down to which a plan always lists prescales.
const lowestExponent = -16

// A Plan says which prescales fit some profiles, and what each costs.
type Plan struct {
	Fit
	// Backends are those whose sums count. With none, only the inputs do.
	Backends []Backend
	// Needed says that with no prescale, something that a prescale scales would fail.
	Needed   bool
	Faintest *profile.Column // the input with the least rms, or nil
	Costs    []Cost          // from the largest prescale down
	// Roomiest fits with the most room. Recommended is that if one is Needed, and else
	// plain f16. Asked is the user's. Each is nil if there is none.
	Roomiest, Recommended, Asked *profile.Window
	// Where no single prescale fits, Roles has every role, and Sites has the sites of
	// the roles that none fits either.
	Roles, Sites []NamedFit

	unscaled Policy
	ranges   []*profile.Ranges
}

// A Cost is what a prescale does to the inputs and to the sums.
type Cost struct {
	profile.Cost
	// SumsAbove counts the sites whose block sum or result is still too large.
	SumsAbove int
	// Unproven says that nothing is known to fail, but a bound is past the edge.
	Unproven bool
}

// Fails reports whether something is known to be outside the window.
func (c Cost) Fails() bool { return c.Above+c.Below > 0 || c.SumsAbove > 0 }

// NewPlan plans for some runs together, which were assessed under a policy with no
// prescale, and have the given distributions. The prescale that was asked for may be nil.
func NewPlan(unscaled Policy, runs []*Assessment, distributions []*profile.Distributions, asked *profile.Window) *Plan {
	p := &Plan{Backends: unscaled.backendsFor(profile.Output), Asked: asked, unscaled: unscaled}
	needsPrescale := func(f Finding) bool { return !f.Damage() && IsPrescaled(f.Kind) }
	for i, a := range runs {
		p.ranges = append(p.ranges, a.Ranges)
		p.Needed = p.Needed || slices.ContainsFunc(a.Failures(true), needsPrescale)
		if c := distributions[i].Faintest; c != nil && (p.Faintest == nil || c.RMS < p.Faintest.RMS) {
			p.Faintest = c
		}
	}
	p.Fit = FitOf(p.Backends, p.ranges...)
	p.Needed = p.Needed || p.Largest != nil && p.Largest.Bound && p.Largest.MaxAbs > profile.F16Max
	p.recommend()
	sums := p.sumsBySite()
	for _, exponent := range Exponents(p.Span, p.Chosen()) {
		c := Cost{Cost: profile.PrescaleCost(exponent, distributions...)}
		for _, sum := range sums {
			if c.Window.Side(float64(sum)) > 0 {
				c.SumsAbove++
			}
		}
		c.Unproven = !c.Fails() && p.Largest != nil && c.Window.Side(float64(p.Largest.MaxAbs)) > 0
		p.Costs = append(p.Costs, c)
	}
	return p
}

func (p *Plan) recommend() {
	if p.Inputs.Largest == nil {
		return
	}
	if best, fits := p.Best(); fits {
		p.Roomiest = &best
	}
	switch {
	case !p.Needed:
		p.Recommended = new(profile.Prescaled(0))
	case p.Roomiest != nil:
		p.Recommended = p.Roomiest
	default:
		p.split()
	}
}

// Chosen returns the prescale that a policy and test cases are for, or nil.
func (p *Plan) Chosen() *profile.Window { return cmp.Or(p.Asked, p.Recommended) }

// sumsBySite lists the largest measured sum of each site of each run that has one narrowed.
func (p *Plan) sumsBySite() (sums []float32) {
	for _, r := range p.ranges {
		for _, site := range FitsBySite(p.Backends, r) {
			if site.Sum != nil {
				sums = append(sums, site.Sum.MaxAbs)
			}
		}
	}
	return sums
}

// FitsBy returns a Fit for each name that a site is given, but for "".
func (p *Plan) FitsBy(name func(*profile.Site) string) []NamedFit {
	return fitsBy(name, p.Backends, p.ranges)
}

// Exponents lists the prescales worth a look, from the largest down: the usual
// ones, and as far as the first to fail at each edge. Chosen may be nil.
func Exponents(span profile.Span, chosen *profile.Window) (list []int) {
	ends := []int{0, lowestExponent}
	least, most := span.Prescales()
	if span.Smallest != nil {
		ends = append(ends, least-1, least)
	}
	if span.Largest != nil {
		ends = append(ends, most, most+1)
	}
	if chosen != nil && chosen.Prescale != 0 {
		ends = append(ends, math.Ilogb(chosen.Prescale))
	}
	first := min(slices.Max(ends), profile.MaxExponent)
	last := max(slices.Min(ends), -profile.MaxExponent)
	for exponent := first; exponent >= last; exponent-- {
		list = append(list, exponent)
	}
	return list
}

// split looks for a prescale for each role, or else for each of its sites.
func (p *Plan) split() {
	p.Roles = p.FitsBy(func(s *profile.Site) string { return s.Role })
	bySite := map[string]bool{}
	for _, role := range p.Roles {
		bySite[role.Name] = noneFits(role)
	}
	p.Sites = p.FitsBy(func(s *profile.Site) string {
		if bySite[s.Role] {
			return s.Name
		}
		return ""
	})
}

func noneFits(f NamedFit) bool {
	_, fits := f.Best()
	return !fits
}

// NeedsDynamicScale reports whether there is a site that no fixed prescale fits.
func (p *Plan) NeedsDynamicScale() bool { return slices.ContainsFunc(p.Sites, noneFits) }

// Cost returns the cost of a prescale that is among Costs.
func (p *Plan) Cost(exponent int) (Cost, bool) {
	if i := math.Ilogb(p.Costs[0].Window.Prescale) - exponent; i >= 0 && i < len(p.Costs) {
		return p.Costs[i], true
	}
	return Cost{}, false
}

// CostOfAsked returns the cost of the prescale that was asked for, or the zero Cost.
func (p *Plan) CostOfAsked() (c Cost) {
	if p.Asked != nil {
		c, _ = p.Cost(math.Ilogb(p.Asked.Prescale))
	}
	return c
}

// Incurable returns the failures of a run that no prescale changes.
func (a *Assessment) Incurable() []Finding {
	return slices.DeleteFunc(a.Failures(true), func(f Finding) bool { return f.Damage() || IsPrescaled(f.Kind) })
}
