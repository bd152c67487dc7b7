package gate

import (
	"bytes"
	"fmt"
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

// usualMargin is the room that a first policy asks for at an edge, which makes
// a failure of what reports call near.
const usualMargin = 2.0

// WritePolicy saves a first policy, whose windows the profiles pass: at the chosen
// prescale, or else at one for each role or site.
func (p *Plan) WritePolicy(path string, comment ...string) error {
	if p.Span.Largest == nil || p.NeedsDynamicScale() {
		return fmt.Errorf("no policy was written: no fixed prescale is shown to hold, "+
			"so write %s by hand, with an allowance for columns below", path)
	}
	policy := Policy{Coverage: Coverage{Tokens: p.fewestTokens}}
	if p.Chosen != nil {
		policy.Rule = ruleFor(p.Span, *p.Chosen)
	}
	override := func(o Override, s profile.Span) {
		if w, holds := s.Best(); holds {
			o.Rule = ruleFor(s, w)
			policy.Overrides = append(policy.Overrides, o)
		}
	}
	for _, role := range p.Roles {
		override(Override{Role: literal(role.Name)}, role.Span)
	}
	for _, site := range p.Sites {
		override(Override{Site: literal(site.Name)}, site.Span)
	}
	return policy.Write(path, comment...)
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

var patternSyntax = regexp.MustCompile(`[*?[\\]`)

// literal returns the pattern that matches only name.
func literal(name string) string { return patternSyntax.ReplaceAllString(name, `\$0`) }
