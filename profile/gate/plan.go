package gate

import (
	"cmp"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// lowestExponent is the exponent down to which a plan always lists prescales.
const lowestExponent = -16

// A Plan says which prescales hold the inputs of some profiles, and what each costs.
type Plan struct {
	Span     profile.Span
	Faintest *profile.Column // the input with the least rms, or nil
	Costs    []profile.Cost  // from the largest prescale down
	// Best and Chosen are nil if there is none. Unless one was asked for, they are the same.
	Best, Chosen *profile.Window
	// Where no single prescale holds, Roles has every role, and Sites has the sites of
	// the roles that none holds either.
	Roles, Sites []profile.NamedSpan

	fewestTokens int64 // of any of the profiles
}

// NewPlan plans for some profiles together. The prescale that was asked for may be nil.
func NewPlan(distributions []*profile.Distributions, asked *profile.Window) *Plan {
	p := &Plan{fewestTokens: math.MaxInt64}
	var ranges []*profile.Ranges
	for _, s := range distributions {
		ranges = append(ranges, s.Ranges)
		p.fewestTokens = min(p.fewestTokens, s.Run.Tokens)
		if s.Faintest != nil && (p.Faintest == nil || s.Faintest.RMS < p.Faintest.RMS) {
			p.Faintest = s.Faintest
		}
	}
	p.Span = profile.SpanOf(ranges...)
	best, holds := p.Span.Best()
	switch {
	case p.Span.Largest == nil:
	case holds:
		p.Best = &best
	default:
		p.split(ranges)
	}
	p.Chosen = cmp.Or(asked, p.Best)
	for _, exponent := range Exponents(p.Span, p.Chosen) {
		p.Costs = append(p.Costs, profile.PrescaleCost(exponent, distributions...))
	}
	return p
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
func (p *Plan) split(ranges []*profile.Ranges) {
	p.Roles = profile.Spans(ranges, func(s *profile.Site) string { return s.Role })
	bySite := map[string]bool{}
	for _, role := range p.Roles {
		bySite[role.Name] = noneFits(role)
	}
	p.Sites = profile.Spans(ranges, func(s *profile.Site) string {
		if bySite[s.Role] {
			return s.Name
		}
		return ""
	})
}

// noneFits reports whether no prescale holds a span.
func noneFits(s profile.NamedSpan) bool {
	_, holds := s.Best()
	return !holds
}

// NeedsDynamicScale reports whether there is a site that no fixed prescale holds.
func (p *Plan) NeedsDynamicScale() bool { return slices.ContainsFunc(p.Sites, noneFits) }

// Cost returns the cost of a prescale that is among Costs.
func (p *Plan) Cost(exponent int) (profile.Cost, bool) {
	if i := math.Ilogb(p.Costs[0].Window.Prescale) - exponent; i >= 0 && i < len(p.Costs) {
		return p.Costs[i], true
	}
	return profile.Cost{}, false
}

// Verdict is Pass if the plan can be relied on, and its chosen prescale holds. If that
// is what fails, it also returns its cost. That no single prescale holds is no failure.
func (p *Plan) Verdict(runs []*Assessment) (verdict profile.Verdict, outside *profile.Cost) {
	verdict, _ = Overall(runs, false)
	if verdict == profile.Fail || p.Chosen == nil {
		return verdict, nil
	}
	if c, _ := p.Cost(math.Ilogb(p.Chosen.Prescale)); c.Above+c.Below > 0 {
		return profile.Fail, &c
	}
	return verdict, nil
}
