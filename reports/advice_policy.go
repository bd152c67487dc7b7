package reports

import (
	"fmt"
	"math"
	"regexp"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// usualMargin is the room that a first policy asks for at an edge, which makes
// a failure of what reports call near.
const usualMargin = 2.0

// WritePolicy saves a first policy, whose windows the profiles pass: at the
// chosen prescale, or else at one for each role or site.
func (a *Advice) WritePolicy(path string) error {
	if verdict, reason := a.Outcome(); verdict != profile.Pass {
		return fmt.Errorf("no policy was written: %s", reason)
	}
	if a.span.Largest == nil || slices.ContainsFunc(a.sites, unheld) {
		return fmt.Errorf("no policy was written: no fixed prescale is shown to hold, so write %s by hand, with an allowance for columns below", path)
	}
	policy := profile.Policy{Coverage: profile.Coverage{Tokens: math.MaxInt64}}
	comment := []string{"Written by rangeprof prescale, from:"}
	for i := range a.summary.Runs {
		w := a.summary.wording(i, plain)
		policy.Coverage.Tokens = min(policy.Coverage.Tokens, w.facts().Tokens)
		comment = append(comment, "  "+statement(w.title()).String())
	}
	if a.chosen != nil {
		policy.Limits = limitsFor(a.span, *a.chosen)
		comment = append(comment, fmt.Sprintf("At %s the room was %s.", a.chosen.Name(), a.room(*a.chosen)))
	}
	for i, s := range slices.Concat(a.roles, a.sites) {
		w, holds := s.Best()
		o := profile.Override{Role: literal(s.Name), Limits: limitsFor(s.Span, w)}
		if i >= len(a.roles) {
			o.Role, o.Site = "", o.Role
		}
		if holds {
			policy.Overrides = append(policy.Overrides, o)
		}
	}
	return policy.Write(path, comment...)
}

// limitsFor asks for the usual margin only where as much again is left, so that
// the next build's rounding does not fail the policy.
func limitsFor(s profile.Span, w profile.Window) profile.Limits {
	l := profile.LimitsOf(w)
	top, bottom := s.Room(w)
	l.Margin = profile.Margin{Top: unless(top < 2*usualMargin, usualMargin), Bottom: unless(bottom < 2*usualMargin || s.Smallest == nil, usualMargin)}
	return l
}

var patternSyntax = regexp.MustCompile(`[*?[\\]`)

// literal returns the pattern that matches only name.
func literal(name string) string { return patternSyntax.ReplaceAllString(name, `\$0`) }
