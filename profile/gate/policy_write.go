package gate

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"

	"github.com/pelletier/go-toml/v2"

	"github.com/rangeprof/rangeprof/internal/outfile"
	"github.com/rangeprof/rangeprof/profile"
)

// Write saves the policy as a new file, under a comment of the given lines. It
// replaces nothing: a policy is edited by hand.
func (p *Policy) Write(path string, comment ...string) error {
	if err := p.write(path, comment); err != nil {
		return fmt.Errorf("cannot write the policy %s: %w", path, err)
	}
	return nil
}

func (p *Policy) write(path string, comment []string) error {
	if err := p.Validate(); err != nil {
		return err
	}
	var text bytes.Buffer
	for _, line := range comment {
		quoted := strconv.Quote(line) // so that a name cannot end the comment
		fmt.Fprintln(&text, "#", quoted[1:len(quoted)-1])
	}
	if err := toml.NewEncoder(&text).Encode(policyFile{policyFormat, *p}); err != nil {
		return err
	}
	if err := checkPolicySize(text.Bytes()); err != nil {
		return err
	}
	return outfile.Write(path, outfile.New, outfile.Bytes(text.Bytes()))
}

const (
	// usualMargin is the room that a first policy asks for at an edge, which makes
	// a failure of what reports call near.
	usualMargin = 2.0
	// coverageSlack divides the tokens that a first policy asks for. That lets a prompt
	// be edited, and still catches one that came up empty.
	coverageSlack = 4
)

// FirstPolicy returns a policy with the chosen prescale, or else with one for each role or
// site. It also holds all that the backends narrow and no prescale scales.
func (p *Plan) FirstPolicy() (Policy, error) {
	if p.Inputs.Largest == nil || p.Chosen() == nil && p.NeedsDynamicScale() {
		return Policy{}, errors.New("no fixed prescale is shown to fit, " +
			"so write it by hand, with an allowance for columns below")
	}
	policy := Policy{Kinds: p.unscaled.Kinds, Backend: p.unscaled.Backend}
	if chosen := p.Chosen(); chosen != nil {
		policy.Rule = ruleFor(p.Span, *chosen)
	}
	if !p.Needed && p.Asked == nil {
		policy.Prescale = nil // even 2^0 would hold inputs where the backend does not narrow them
	}
	if policy.Prescale != nil && policy.Backend != "" {
		policy.Kinds = nil // they only said that every input is held, which a window does too
	}
	override := func(o Override, f Fit) {
		if w, fits := f.Best(); fits {
			o.Rule = ruleFor(f.Span, w)
			policy.Overrides = append(policy.Overrides, o)
		}
	}
	for _, role := range p.Roles {
		override(Override{Role: literal(role.Name)}, role.Fit)
	}
	for _, site := range p.Sites {
		override(Override{Site: literal(site.Name)}, site.Fit)
	}
	policy.Margin.Top = nil
	fewestTokens := int64(math.MaxInt64)
	hasRoom := true
	for _, r := range p.ranges {
		fewestTokens = min(fewestTokens, r.Run.Tokens)
		hasRoom = hasRoom && policy.hasRoomAtTop(r)
	}
	policy.Coverage.Tokens = fewestTokens / coverageSlack
	if hasRoom {
		policy.Margin.Top = new(usualMargin)
	}
	return policy, nil
}

// ruleFor asks for the usual margin only where as much again is left, so that
// the next build's rounding does not fail the policy.
func ruleFor(s profile.Span, w profile.Window) Rule {
	rule := RuleOf(w)
	top, bottom := s.Room(w)
	if top >= 2*usualMargin {
		rule.Margin.Top = new(usualMargin)
	}
	if bottom >= 2*usualMargin && s.Smallest != nil {
		rule.Margin.Bottom = new(usualMargin)
	}
	return rule
}

// hasRoomAtTop is ruleFor's test for the policy's own top margin, which applies to every
// kind that it holds. A bound needs only the margin, since a run computes one that exceeds it.
func (p *Policy) hasRoomAtTop(r *profile.Ranges) bool {
	for _, a := range r.WithWeights() {
		if a.Largest == nil {
			continue
		}
		needs := float64(a.Largest.MaxAbs) * usualMargin
		if !a.Largest.Bound {
			needs *= 2
		}
		for _, s := range a.Sites {
			if limit := p.limits(&r.Run.Engine, s, a.Kind)[0]; limit.Gates && needs > limit.Window.High {
				return false
			}
		}
	}
	return true
}

var patternSyntax = regexp.MustCompile(`[*?[\\]`)

// literal returns the pattern that matches only name.
func literal(name string) string { return patternSyntax.ReplaceAllString(name, `\$0`) }
