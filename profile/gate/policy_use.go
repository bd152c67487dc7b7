package gate

import (
	"cmp"
	"errors"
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

func (rule Rule) effectOn(held Limit, later Rule) overrideEffect {
	switch {
	case !held.Gates:
		return matchesUngated
	case rule.needsLowerEdge() && (!held.Lower || held.Window.Low == 0):
		return lacksLowerEdge
	case rule.replacedBy(later):
		return isShadowed
	}
	return takesEffect
}

func (rule Rule) needsLowerEdge() bool { return rule.Margin.Bottom != nil || rule.Below != Allowance{} }

// replacedBy reports whether nothing of rule is left in rule.with(later).
func (rule Rule) replacedBy(later Rule) bool {
	laterEdges := later.Window != nil
	return (rule.Window == nil || later.statesWindow()) &&
		(rule.DType == "" || later.DType != "" || laterEdges) &&
		(rule.Prescale == nil || later.Prescale != nil || laterEdges) &&
		(rule.Margin.Top == nil || later.Margin.Top != nil) &&
		(rule.Margin.Bottom == nil || later.Margin.Bottom != nil) &&
		(rule.Below.Share == nil || later.Below.Share != nil) &&
		(rule.Below.NMSE == nil || later.Below.NMSE != nil)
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

// CheckUse refuses a policy with a part that could never fail these runs, since
// whoever wrote it believes in a limit that nothing is held to.
func (p *Policy) CheckUse(assessments []*Assessment, gated bool) error {
	var runs []*profile.Run
	for _, a := range assessments {
		runs = append(runs, &a.Run)
	}
	err := p.checkOverrides(runs...)
	if verdict, _ := Overall(assessments, gated); verdict != profile.Pass {
		return err // that verdict says more, and is true whatever kinds are missing
	}
	return cmp.Or(err, p.checkKinds(runs...))
}

// checkKinds refuses a kind that is named, and of which none of the runs has a
// column, since that part of the gate could never fail.
func (p *Policy) checkKinds(runs ...*profile.Run) error {
	for _, kind := range p.Kinds {
		if kind != AllKinds && !slices.ContainsFunc(runs, func(r *profile.Run) bool { return r.Has(kind) }) {
			return fmt.Errorf("the gate names %s, and no profile has such a column; leave it out, or gate on %s",
				kind, AllKinds)
		}
	}
	hasCache := func(r *profile.Run) bool {
		return slices.ContainsFunc(r.Sites, func(s profile.Site) bool { return s.Cache != nil })
	}
	if p.CacheType != "" && !slices.ContainsFunc(runs, hasCache) {
		return errors.New("the gate names a cache type, and no profile has attention with a cache; leave it out")
	}
	return nil
}
