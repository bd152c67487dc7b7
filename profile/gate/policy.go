package gate

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// A Policy is what a gate asks of a profile. The zero Policy holds every input
// column to plain f16.
type Policy struct {
	// Kinds join Input in the gate. AllKinds stands for every one.
	Kinds []profile.Kind `toml:"kinds,omitempty"`
	// Backend adds what that backend narrows, and unless a window is stated,
	// holds inputs only where it narrows them.
	Backend string `toml:"backend,omitempty"`
	// AllowRepaired excuses the faults that were repaired.
	AllowRepaired bool `toml:"allow_repaired,omitempty"`
	Rule
	Coverage Coverage `toml:"coverage,omitempty"`
	Engine   Origin   `toml:"engine,omitempty"`
	Model    ModelPin `toml:"model,omitempty"`
	// Overrides apply in order, so a later one prevails.
	Overrides []Override `toml:"override,omitempty"`
}

// AllKinds stands for every kind, among a Policy's Kinds.
const AllKinds profile.Kind = "all"

// A Rule is what a site's columns are held to. What is not set is inherited.
type Rule struct {
	// DType and Prescale make a window, or else Window states its two edges.
	DType    string      `toml:"dtype,omitempty"`
	Prescale *Magnitude  `toml:"prescale,omitempty"`
	Window   []Magnitude `toml:"window,omitempty"`
	Margin   Margin      `toml:"margin,omitempty"`
	Below    Allowance   `toml:"below,omitempty"`
}

// A Margin is the room required at each edge, as a factor of at least 1.
type Margin struct {
	Top    *float64 `toml:"top,omitempty"`
	Bottom *float64 `toml:"bottom,omitempty"`
}

// An Allowance lets columns be below the lower edge, if all that it sets holds.
type Allowance struct {
	Share *float64 `toml:"share,omitempty"` // of a site's columns, from 0 to 1
	NMSE  *float64 `toml:"nmse,omitempty"`  // the most that any of them may cost
}

// Coverage is the least that a run must have seen.
type Coverage struct {
	Tokens  int64   `toml:"tokens,omitempty"`
	Experts float64 `toml:"experts,omitempty"` // the share reached, from 0 to 1
}

// An Origin is patterns for the engine that a profile must come from.
type Origin struct {
	Build  string `toml:"build,omitempty"`
	Device string `toml:"device,omitempty"` // a name or a description
}

// A ModelPin is the weights that a profile must be of.
type ModelPin struct {
	// Fingerprint lists the models that are allowed. If it is nil, any is.
	Fingerprint Fingerprints `toml:"fingerprint,omitempty"`
	// Adapters are all that were applied, in any order.
	Adapters Fingerprints `toml:"adapters,omitempty"`
}

func (p ModelPin) isSet() bool { return p.Fingerprint != nil || p.Adapters != nil }

func (p ModelPin) validate() error {
	if p.Fingerprint != nil && len(p.Fingerprint) == 0 {
		return errors.New("model.fingerprint is empty; list the models that are allowed, or leave it out")
	}
	return cmp.Or(p.Fingerprint.validate("model.fingerprint"), p.Adapters.validate("model.adapters"))
}

// An Override changes the Rule of the sites that match all of its patterns,
// which are path.Match's.
type Override struct {
	Role       string `toml:"role,omitempty"`
	Site       string `toml:"site,omitempty"`
	Op         string `toml:"op,omitempty"`
	WeightType string `toml:"weight_type,omitempty"`
	// Kind is Input if it is empty.
	Kind profile.Kind `toml:"kind,omitempty"`
	Rule
}

// RuleOf returns the Rule that states a window.
func RuleOf(w profile.Window) Rule {
	if w.Prescale == 0 {
		return Rule{Window: []Magnitude{Magnitude(w.Low), Magnitude(w.High)}}
	}
	return Rule{DType: w.DType, Prescale: new(Magnitude(w.Prescale))}
}

func (l Rule) statesWindow() bool { return l.DType != "" || l.Prescale != nil || l.Window != nil }

// InputWindow returns the window that a valid Rule states.
func (l Rule) InputWindow() profile.Window {
	if l.Window != nil {
		return profile.Window{Low: float64(l.Window[0]), High: float64(l.Window[1])}
	}
	return profile.WindowOf(l.DType, math.Ilogb(float64(*cmp.Or(l.Prescale, new(Magnitude(1))))))
}

// with returns l as o changes it.
func (l Rule) with(o Rule) Rule {
	if o.statesWindow() {
		l.Window = o.Window
	}
	l.DType, l.Prescale = cmp.Or(o.DType, l.DType), cmp.Or(o.Prescale, l.Prescale)
	l.Margin = Margin{cmp.Or(o.Margin.Top, l.Margin.Top), cmp.Or(o.Margin.Bottom, l.Margin.Bottom)}
	l.Below = Allowance{cmp.Or(o.Below.Share, l.Below.Share), cmp.Or(o.Below.NMSE, l.Below.NMSE)}
	return l
}

// matches pays no heed to case: ggml writes q4_K, and file names Q4_K.
func matches(pattern, name string) bool {
	if pattern == "" || strings.EqualFold(pattern, name) {
		return true
	}
	matched, _ := path.Match(strings.ToLower(pattern), strings.ReplaceAll(strings.ToLower(name), "/", " ")) // Validate has tried the pattern
	return matched
}

func (o *Override) applies(s *profile.Site, kind profile.Kind) bool {
	return kind.LimitedAs(cmp.Or(o.Kind, profile.Input)) && matches(o.Role, s.Role) && matches(o.Site, s.Name) &&
		matches(o.Op, s.Op) && matches(o.WeightType, s.WeightType)
}

// checkKinds refuses a kind that is named, and of which none of the runs has a
// column, since that part of the gate could never fail.
func (p *Policy) checkKinds(runs ...*profile.Run) error {
	for _, kind := range p.Kinds {
		if kind != AllKinds && !slices.ContainsFunc(runs, func(r *profile.Run) bool { return r.Has(kind) }) {
			return fmt.Errorf("the gate names %s, and no profile has such a column; leave it out, or gate on %s", kind, AllKinds)
		}
	}
	return nil
}

func (o *Override) patterns() (list []string) {
	for _, p := range [][2]string{{"role", o.Role}, {"site", o.Site}, {"op", o.Op}, {"weight_type", o.WeightType}} {
		if p[1] != "" {
			list = append(list, fmt.Sprintf("%s = %q", p[0], p[1]))
		}
	}
	return list
}

// Validate refuses a policy that is unclear, or that could not mean what it says.
func (p *Policy) Validate() error {
	err := cmp.Or(p.validate(), p.Model.validate(), checkPatterns(p.Engine.Build, p.Engine.Device),
		within("coverage.experts", &p.Coverage.Experts, 0, 1), within("coverage.tokens", new(float64(p.Coverage.Tokens)), 0, math.MaxFloat64))
	for _, kind := range p.Kinds {
		if kind != AllKinds {
			err = cmp.Or(err, checkKind(kind))
		}
	}
	if _, unknown := FindBackend(p.Backend); p.Backend != "" {
		err = cmp.Or(err, unknown)
	}
	for i := range p.Overrides {
		if wrong := p.validateOverride(&p.Overrides[i]); wrong != nil {
			return cmp.Or(err, fmt.Errorf("override %d: %w", i+1, wrong))
		}
	}
	return err
}

func (p *Policy) validateOverride(o *Override) error {
	kind := cmp.Or(o.Kind, profile.Input)
	if err := cmp.Or(checkKind(kind), o.validate(), checkPatterns(o.Role, o.Site, o.Op, o.WeightType)); err != nil {
		return err
	}
	switch {
	case o.Kind == "" && o.patterns() == nil:
		return errors.New("it needs a role, site, op, weight_type or kind to match")
	case !o.statesWindow() && o.Margin == Margin{} && o.Below == Allowance{}:
		return errors.New("it changes nothing; give it a prescale, window, dtype, margin or below")
	case !kind.HasLowerEdge() && o.needsLowerEdge():
		return fmt.Errorf("%s has no lower edge", kind)
	case !slices.Contains(p.gatedKinds(), kind):
		return fmt.Errorf("the gate does not hold %s; add it to kinds", kind)
	}
	return nil
}

func (l Rule) validate() error {
	switch {
	case l.Window != nil && (l.Prescale != nil || l.DType != ""):
		return errors.New("a gate has one window; state its edges, or a prescale and dtype, not both")
	case l.Window != nil && (len(l.Window) != 2 || !(0 <= l.Window[0] && l.Window[0] < l.Window[1] && l.Window[1] <= math.MaxFloat64)):
		return errors.New("window must be [LOW, HIGH], two finite magnitudes with LOW the less")
	case l.DType != "" && !slices.Contains(profile.DTypes(), l.DType):
		return fmt.Errorf("%q is no dtype; they are %s", l.DType, strings.Join(profile.DTypes(), ", "))
	case l.Prescale != nil:
		if _, err := profile.PrescaleExponent(float64(*l.Prescale)); err != nil {
			return err
		}
	}
	return cmp.Or(within("margin.top", l.Margin.Top, 1, math.MaxFloat64), within("margin.bottom", l.Margin.Bottom, 1, math.MaxFloat64),
		within("below.share", l.Below.Share, 0, 1), within("below.nmse", l.Below.NMSE, 0, 1))
}

func within(key string, v *float64, least, most float64) error {
	switch {
	case v == nil || *v >= least && *v <= most:
		return nil
	case most == math.MaxFloat64:
		return fmt.Errorf("%s is %v, and must be a finite number of at least %v", key, *v, least)
	}
	return fmt.Errorf("%s is %v, and must be from %v to %v", key, *v, least, most)
}

func checkKind(kind profile.Kind) error {
	if !slices.Contains(profile.Kinds, kind) {
		return fmt.Errorf("%q is no kind; they are %s", kind, strings.Trim(fmt.Sprint(profile.Kinds), "[]"))
	}
	return nil
}

func checkPatterns(patterns ...string) error {
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("%q: %w", pattern, err)
		}
	}
	return nil
}

// names reports whether the policy asks for a kind at every site.
func (p *Policy) names(kind profile.Kind) bool {
	return slices.Contains(p.Kinds, kind) || slices.Contains(p.Kinds, AllKinds)
}

// gatedKinds lists the kinds that the policy can hold at some site.
func (p *Policy) gatedKinds() []profile.Kind {
	backend, _ := FindBackend(p.Backend)
	return slices.DeleteFunc(slices.Clone(profile.Kinds), func(k profile.Kind) bool {
		return k != profile.Input && !p.names(k) && !slices.ContainsFunc(backend.Narrowings, func(n Narrowing) bool { return k.LimitedAs(n.Kind) })
	})
}
