package reports

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// lowestPriced is the exponent down to which advice always prices prescales.
const lowestPriced = -16

// Advice says which prescales hold the inputs of some profiles, and what each costs.
type Advice struct {
	// TestCases asks for the magnitudes and shapes that a patch should be tested
	// with, in place of the costs.
	TestCases bool

	summary  *Summary
	span     profile.Span
	faintest *profile.Column
	costs    []profile.Cost // from the largest prescale down
	// best and chosen are nil if there is none. Unless one was asked for, they are
	// the same.
	best, chosen *profile.Window

	// Where no single prescale holds, roles has every role, sites has the sites of
	// the roles that none holds either, and tensor is the widest of any one tensor.
	roles, sites []profile.NamedSpan
	tensor       profile.Span
}

// Advise reads the profiles at paths. The prescale that was asked for may be nil.
func Advise(ctx context.Context, paths []string, asked *profile.Window) (*Advice, error) {
	s, err := Summarize(ctx, paths, Options{Policy: profile.Policy{AllowRepaired: true}})
	if err != nil {
		return nil, err
	}
	surveys, ranges, err := s.surveys()
	if err != nil {
		return nil, err
	}
	a := &Advice{summary: s}
	for _, survey := range surveys {
		if c := survey.Faintest; c != nil && (a.faintest == nil || c.RMS < a.faintest.RMS) {
			a.faintest = c
		}
	}
	a.span = profile.SpanOf(ranges...)
	if w, holds := a.span.Best(); holds && a.span.Largest != nil {
		a.best = &w
	}
	a.chosen = cmp.Or(asked, a.best)
	for _, exponent := range exponents(a.span, a.chosen) {
		a.costs = append(a.costs, profile.CostOf(exponent, surveys...))
	}
	if a.best == nil && a.span.Largest != nil {
		return a, a.findFactors(ranges)
	}
	return a, nil
}

// exponents lists the prescales worth pricing, from the largest down: the usual
// ones, and as far as the first to fail at each edge. Chosen may be nil.
func exponents(span profile.Span, chosen *profile.Window) (list []int) {
	ends := []int{0, lowestPriced}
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
	for exponent := min(slices.Max(ends), profile.MaxExponent); exponent >= max(slices.Min(ends), -profile.MaxExponent); exponent-- {
		list = append(list, exponent)
	}
	return list
}

func unheld(s profile.NamedSpan) bool {
	_, holds := s.Best()
	return !holds
}

func (a *Advice) findFactors(ranges []*profile.Ranges) error {
	a.roles = profile.Spans(ranges, func(s *profile.Site) string { return s.Role })
	split := map[string]bool{}
	for _, role := range a.roles {
		split[role.Name] = unheld(role)
	}
	a.sites = profile.Spans(ranges, func(s *profile.Site) string { return map[bool]string{true: s.Name}[split[s.Role]] })
	if !slices.ContainsFunc(a.sites, unheld) {
		return nil // a tensor is within its site, so its own scale holds too
	}
	for i := range a.summary.Runs {
		if err := a.summary.Runs[i].reopen(func(ctx context.Context, p *profile.Profile) error {
			widest, err := p.WidestTensor(ctx)
			if widest.Ratio() > a.tensor.Ratio() {
				a.tensor = widest
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// tensorScaleHolds allows a factor of 2 for a scale that is a power of two.
func (a *Advice) tensorScaleHolds() bool {
	f16 := profile.Prescaled(0)
	return a.tensor.Ratio() <= f16.High/f16.Low/2
}

// cost returns the cost of a prescale that was priced.
func (a *Advice) cost(exponent int) (profile.Cost, bool) {
	if i := math.Ilogb(a.costs[0].Window.Prescale) - exponent; i >= 0 && i < len(a.costs) {
		return a.costs[i], true
	}
	return profile.Cost{}, false
}

// Outcome is Pass if the advice can be relied on, and the prescale that was asked
// for holds. That no single prescale holds is an answer, and no failure.
func (a *Advice) Outcome() (profile.Verdict, string) {
	verdict, reason := a.summary.Outcome()
	if verdict == profile.Fail || a.chosen == nil {
		return verdict, reason
	}
	if c, _ := a.cost(math.Ilogb(a.chosen.Prescale)); c.Above+c.Below > 0 {
		return profile.Fail, fmt.Sprintf("%s leaves %s", c.Window.Name(), outsideCount(c))
	}
	return verdict, reason
}

func outsideCount(c profile.Cost) string {
	if c.Above > 0 && c.Below > 0 {
		return fmt.Sprintf("%s above and %d below", count(c.Above, "column"), c.Below)
	}
	return count(c.Above+c.Below, "column") + map[bool]string{true: " above", false: " below"}[c.Above > 0]
}

// Render writes the advice in one of AnswerFormats.
func (a *Advice) Render(format string) ([]byte, error) {
	if a.TestCases && a.span.Largest == nil {
		return nil, fmt.Errorf("there are no test cases: %s has no input column but zeros", plain(a.summary.Runs[0].File))
	}
	return renderAnswer(a, format)
}

// runOf returns the index of the run that a column is from.
func (a *Advice) runOf(c *profile.Column) int {
	return slices.IndexFunc(a.summary.Runs, func(r Run) bool {
		for i := range r.Run.Sites {
			if &r.Run.Sites[i] == c.Site {
				return true
			}
		}
		return false
	})
}
