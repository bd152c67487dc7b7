package gate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// An overrideEffect is how far an override gets at the site where it gets furthest.
type overrideEffect int

const (
	matchesNothing overrideEffect = iota
	matchesUngated                // the gate does not hold the kind at its sites
	lacksLowerEdge                // it is about a lower edge, and its sites have none
	isShadowed                    // later overrides replace all that it sets
	takesEffect
)

// checkOverrides refuses an override that can have no effect on any of the runs.
func (p *Policy) checkOverrides(runs ...*profile.Run) error {
	effects := make([]overrideEffect, len(p.Overrides))
	for _, run := range runs {
		for i := range run.Sites {
			for _, kind := range profile.Kinds {
				if run.Sites[i].Has(kind) {
					p.raiseEffects(effects, &run.Sites[i], kind)
				}
			}
		}
	}
	for i, o := range p.Overrides {
		if problem := effects[i].problem(cmp.Or(o.Kind, profile.Input)); problem != "" {
			return fmt.Errorf("override %d of the policy (%s) %s", i+1, o.describe(), problem)
		}
	}
	return nil
}

// raiseEffects notes what each override does to one kind at one site.
func (p *Policy) raiseEffects(effects []overrideEffect, s *profile.Site, kind profile.Kind) {
	if !slices.ContainsFunc(p.Overrides, func(o Override) bool { return o.applies(s, kind) }) {
		return
	}
	held := p.limits(&profile.Engine{}, s, kind)[0] // on any build, since a policy outlives its engine
	var later Rule                                  // what the overrides after this one set, together
	for i, o := range slices.Backward(p.Overrides) {
		if o.applies(s, kind) {
			effects[i] = max(effects[i], o.effectOn(held, later))
			later = o.with(later)
		}
	}
}

func (l Rule) effectOn(held Limit, later Rule) overrideEffect {
	switch {
	case !held.Gates:
		return matchesUngated
	case l.needsLowerEdge() && (!held.Lower || held.Window.Low == 0):
		return lacksLowerEdge
	case l.replacedBy(later):
		return isShadowed
	}
	return takesEffect
}

func (l Rule) needsLowerEdge() bool { return l.Margin.Bottom != nil || l.Below != Allowance{} }

// replacedBy reports whether nothing of l is left in l.with(later).
func (l Rule) replacedBy(later Rule) bool {
	laterEdges := later.Window != nil
	return (l.Window == nil || later.statesWindow()) &&
		(l.DType == "" || later.DType != "" || laterEdges) &&
		(l.Prescale == nil || later.Prescale != nil || laterEdges) &&
		(l.Margin.Top == nil || later.Margin.Top != nil) &&
		(l.Margin.Bottom == nil || later.Margin.Bottom != nil) &&
		(l.Below.Share == nil || later.Below.Share != nil) &&
		(l.Below.NMSE == nil || later.Below.NMSE != nil)
}

func (e overrideEffect) problem(kind profile.Kind) string {
	switch e {
	case matchesNothing:
		return fmt.Sprintf("matches no site with %s columns; rangeprof report --by site lists the sites", kind)
	case matchesUngated:
		return fmt.Sprintf("has no effect: the gate holds %s at none of its sites, since it is not narrowed there; "+
			"add %[1]s to kinds, or remove the override", kind)
	case lacksLowerEdge:
		return "sets below or margin.bottom, and none of its sites is held to a lower edge; remove those keys"
	case isShadowed:
		return "has no effect: later overrides replace all that it sets, at each of its sites; put it after them"
	}
	return ""
}

func (o *Override) describe() string {
	keys := o.patterns()
	if o.Kind != "" {
		keys = append(keys, fmt.Sprintf("kind = %q", o.Kind))
	}
	return strings.Join(keys, ", ")
}
