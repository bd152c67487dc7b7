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

// Validate refuses a policy that is unclear, or that could not mean what it says.
func (p *Policy) Validate() error {
	err := cmp.Or(
		p.validate(),
		p.Model.validate(),
		checkCacheType(p.CacheType),
		checkPatterns(p.Engine.Build, p.Engine.Device),
		within("coverage.experts", &p.Coverage.Experts, 0, 1),
		within("coverage.tokens", new(float64(p.Coverage.Tokens)), 0, math.MaxFloat64),
	)
	for _, kind := range p.Kinds {
		if kind != AllKinds {
			err = cmp.Or(err, checkKind(kind))
		}
	}
	if _, unknown := FindBackends(p.Backend); p.Backend != "" {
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

func (rule Rule) validate() error {
	switch {
	case rule.Window != nil && (rule.Prescale != nil || rule.DType != ""):
		return errors.New("a gate has one window; state its edges, or a prescale and dtype, not both")
	case rule.Window != nil && !areEdges(rule.Window):
		return errors.New("window must be [LOW, HIGH], two finite magnitudes with LOW the less")
	case rule.DType != "" && !slices.Contains(profile.DTypes(), rule.DType):
		return fmt.Errorf("%q is no dtype; they are %s", rule.DType, strings.Join(profile.DTypes(), ", "))
	case rule.Prescale != nil:
		if _, err := profile.PrescaleExponent(float64(*rule.Prescale)); err != nil {
			return err
		}
	}
	return cmp.Or(
		within("margin.top", rule.Margin.Top, 1, math.MaxFloat64),
		within("margin.bottom", rule.Margin.Bottom, 1, math.MaxFloat64),
		within("below.share", rule.Below.Share, 0, 1),
		within("below.nmse", rule.Below.NMSE, 0, 1),
	)
}

func areEdges(w []Magnitude) bool {
	return len(w) == 2 && 0 <= w[0] && w[0] < w[1] && w[1] <= math.MaxFloat64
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
		kinds := strings.Trim(fmt.Sprint(profile.Kinds), "[]")
		return fmt.Errorf("%q is not a kind; they are %s, of which output is a matmul's result", kind, kinds)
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
