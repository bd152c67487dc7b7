package gate

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// A Policy is what a gate asks of a profile. One with neither Kinds nor Backend holds every
// input to its window, and the block sums and results that any backend narrows to 65504
// over its prescale.
type Policy struct {
	// Kinds join Input in the gate. AllKinds stands for every one.
	Kinds []profile.Kind `toml:"kinds,omitempty"`
	// Backend adds what that backend narrows, and unless a window is stated,
	// holds inputs only where it narrows them. AllBackends stands for every one.
	Backend string `toml:"backend,omitempty"`
	// CacheType adds K and V, as if the cache had that type. Without it they are judged as the run kept them.
	CacheType string `toml:"cache_type,omitempty"`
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

func (rule Rule) statesWindow() bool {
	return rule.DType != "" || rule.Prescale != nil || rule.Window != nil
}

// InputWindow returns the window that a valid Rule states.
func (rule Rule) InputWindow() profile.Window {
	if rule.Window != nil {
		return profile.Window{Low: float64(rule.Window[0]), High: float64(rule.Window[1])}
	}
	return profile.WindowOf(rule.DType, math.Ilogb(float64(*cmp.Or(rule.Prescale, new(Magnitude(1))))))
}

// with returns rule as o changes it.
func (rule Rule) with(o Rule) Rule {
	if o.statesWindow() {
		rule.Window = o.Window
	}
	rule.DType = cmp.Or(o.DType, rule.DType)
	rule.Prescale = cmp.Or(o.Prescale, rule.Prescale)
	rule.Margin = Margin{cmp.Or(o.Margin.Top, rule.Margin.Top), cmp.Or(o.Margin.Bottom, rule.Margin.Bottom)}
	rule.Below = Allowance{cmp.Or(o.Below.Share, rule.Below.Share), cmp.Or(o.Below.NMSE, rule.Below.NMSE)}
	return rule
}

// matches pays no heed to case: ggml writes q4_K, and file names Q4_K.
func matches(pattern, name string) bool {
	if pattern == "" || strings.EqualFold(pattern, name) {
		return true
	}
	matched, _ := path.Match(foldForMatch(pattern), foldForMatch(name)) // Validate has tried the pattern
	return matched
}

// foldForMatch also takes out slashes, since * would stop at one.
func foldForMatch(text string) string { return strings.ReplaceAll(strings.ToLower(text), "/", " ") }

func (o *Override) applies(s *profile.Site, kind profile.Kind) bool {
	return kind.LimitedAs(cmp.Or(o.Kind, profile.Input)) &&
		matches(profile.SavedName(o.Role), s.Role) && matches(profile.SavedName(o.Site), s.Name) &&
		matches(o.Op, s.Op) && matches(o.WeightType, s.WeightType)
}

func (o *Override) patterns() (list []string) {
	for _, p := range [][2]string{{"role", o.Role}, {"site", o.Site}, {"op", o.Op}, {"weight_type", o.WeightType}} {
		if p[1] != "" {
			list = append(list, fmt.Sprintf("%s = %q", p[0], p[1]))
		}
	}
	return list
}
