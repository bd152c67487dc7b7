package gate

import (
	"cmp"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// A Limit is what the columns of one kind at one site are held to.
type Limit struct {
	Window profile.Window
	// Top and Bottom are the margins, at least 1.
	Top, Bottom float64
	// Lower says that the lower edge counts.
	Lower bool
	Below Allowance
	Gates bool
	// Narrowing is set if the Window is a backend's.
	Narrowing *Narrowing
}

func plainLimit(w profile.Window, s *profile.Site, kind profile.Kind) Limit {
	return Limit{Window: w, Top: 1, Bottom: 1, Lower: s.HeldLow(kind), Gates: true}
}

// inner returns the window less its margins.
func (limit Limit) inner() profile.Window {
	w := limit.Window
	w.High /= limit.Top
	// Where the margins cross, what is past the top must not count as below, which
	// can be allowed.
	w.Low = min(w.Low*limit.Bottom, math.Nextafter(w.High, math.Inf(1)))
	return w
}

// WindowOf returns the window that the policy holds a kind to, overrides and
// backend aside. A prescale moves that of the sums that a backend narrows. Q8_0 is a way
// to narrow an input, so the other kinds stay with f16, unless everything is bf16.
func (p *Policy) WindowOf(kind profile.Kind) profile.Window {
	return p.ruleOf(kind, p.Rule).InputWindow()
}

// ruleOf returns the rule of a kind before its own overrides, given that of the inputs.
func (p *Policy) ruleOf(kind profile.Kind, inputs Rule) Rule {
	if kind == profile.Input {
		return inputs
	}
	rule := Rule{Margin: Margin{Top: p.Margin.Top}}
	if p.isAllBF16() {
		rule.DType = p.DType
	}
	if p.followsPrescale(kind) && inputs.Window == nil {
		rule.Prescale = inputs.Prescale
	}
	return rule
}

// followsPrescale reports whether the inputs' prescale divides the limit of a kind. One
// that the policy names is held as it was measured.
func (p *Policy) followsPrescale(kind profile.Kind) bool {
	return isSum(kind) && !p.names(kind) && p.backendsFor(kind) != nil
}

// overridesAt returns what the overrides of a site's columns set, together.
func (p *Policy) overridesAt(s *profile.Site, kind profile.Kind) (all Rule) {
	for i := range p.Overrides {
		if o := &p.Overrides[i]; o.applies(s, kind) {
			all = all.with(o.Rule)
		}
	}
	return all
}

// limits returns what a site's columns of a kind are held to. One that does not
// gate still gives findings.
func (p *Policy) limits(e *profile.Engine, s *profile.Site, kind profile.Kind) []Limit {
	return p.limitsOn(p.backendsFor(kind), e, s, kind)
}

// Limit returns what the policy holds a site's columns of a kind to.
func (p *Policy) Limit(e *profile.Engine, s *profile.Site, kind profile.Kind) Limit {
	return p.limits(e, s, kind)[0]
}

// limitsOn is limits for some of the policy's backends.
func (p *Policy) limitsOn(backends []Backend, e *profile.Engine, s *profile.Site, kind profile.Kind) []Limit {
	if kind == profile.Weight && !anyNarrows(e, s, kind) { // such as F16, which no cast can change
		return []Limit{{Window: profile.WindowOf("bf16", 0), Top: 1, Bottom: 1}}
	}
	rule := p.ruleOf(kind, p.with(p.overridesAt(s, profile.Input)))
	own := p.overridesAt(s, kind)
	rule = rule.with(own)
	statesWindow := own.statesWindow() || kind == profile.Input && rule.statesWindow()

	narrowing := narrowestOf(backends, e, s, kind)
	window := rule.InputWindow()
	if s.Cache[kind].Type != "" && !statesWindow {
		window = p.cacheWindow(cacheTypeAt(s, kind), narrowing)
	}
	shown := plainLimit(window, s, kind)
	limit := shown
	shown.Gates = false
	limit.Top = *cmp.Or(rule.Margin.Top, &limit.Top)
	limit.Bottom = *cmp.Or(rule.Margin.Bottom, &limit.Bottom)
	limit.Below = rule.Below
	if p.names(kind) || kind == profile.Input && (p.Backend == "" || statesWindow) {
		return []Limit{limit}
	}
	limit.Narrowing = narrowing
	if limit.Narrowing == nil {
		return []Limit{shown}
	}
	if !statesWindow {
		// The lower edge stays f16's even for Q8_0, whose error there has grown
		// to about the usual limit of 5e-4.
		limit.Window.High = limit.Narrowing.Limit / limit.Window.Prescale
	}
	return []Limit{limit, shown}
}

// cacheWindow returns the window of a cache, or f16's if one of the policy's backends converts it to that.
func (p *Policy) cacheWindow(t cacheType, narrowing *Narrowing) profile.Window {
	switch {
	case narrowing != nil && narrowing.Limit < t.limit:
		return profile.Prescaled(0)
	case t.name == "f16" && p.isAllBF16() && p.CacheType == "":
		return profile.WindowOf(p.DType, 0)
	}
	return t.window()
}

// failingBackends names those of the policy's backends that narrow a finding's tensor,
// at any of its sites, to less than it needs.
func (p *Policy) failingBackends(e *profile.Engine, f Finding) (names []string) {
	if !f.Gates || f.Damage() {
		return nil
	}
	narrowedOnly := *p
	narrowedOnly.Kinds = nil // or a kind that is named would be held at every site
	narrowedOnly.CacheType = ""
	for _, b := range p.backendsFor(f.Kind) {
		fails := func(s *profile.Site) bool {
			limit := narrowedOnly.limitsOn([]Backend{b}, e, s, f.Kind)[0]
			return limit.Narrowing != nil && limit.inner().Side(float64(f.MaxAbs)) != 0
		}
		if slices.ContainsFunc(f.Activation.Sites, fails) {
			names = append(names, b.Name)
		}
	}
	return names
}

// windows adds to a list those that the policy needs counted in a run.
func (p *Policy) windows(list []profile.Window, run *profile.Run) []profile.Window {
	list = slices.Clone(list)
	add := func(w profile.Window) {
		if !slices.Contains(list, w) {
			list = append(list, w)
		}
	}
	for _, kind := range profile.Kinds {
		add(p.WindowOf(kind))
		for i := range run.Sites {
			if s := &run.Sites[i]; s.Has(kind) {
				for _, limit := range p.limits(&run.Engine, s, kind) {
					add(limit.Window)
					add(limit.inner())
				}
			}
		}
	}
	return list
}

// LowestBoundedEdge returns the lowest upper edge that the policy holds a kind
// with bounds to. A run can judge them only if it computes those that reach it.
func (p *Policy) LowestBoundedEdge() float64 {
	lowest := math.Inf(1)
	for _, kind := range p.gatedKinds() {
		if !kind.MayBeBound() {
			continue
		}
		// Overrides add up, so the lowest edge may meet the widest margin.
		all := []Rule{p.ruleOf(kind, p.Rule)}
		for _, o := range p.Overrides {
			if kind.LimitedAs(o.Kind) {
				all = append(all, all[0].with(o.Rule))
			} else if cmp.Or(o.Kind, profile.Input) == profile.Input {
				all = append(all, p.ruleOf(kind, p.with(o.Rule)))
			}
		}
		edge := float64(profile.F16Max)
		margin := 1.0
		for _, rule := range all {
			edge = min(edge, rule.InputWindow().High)
			margin = max(margin, *cmp.Or(rule.Margin.Top, &margin))
		}
		lowest = min(lowest, edge/margin)
	}
	return lowest
}
