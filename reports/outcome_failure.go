package reports

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// A failureGroup is the failing findings of one kind and problem, in graph order.
type failureGroup []gate.Finding

// failLine says why a run fails. It names the first place, and counts all that fails.
func (w wording) failLine() string {
	failures := w.Failures(w.summary.Gated)
	if len(failures) == 0 {
		return w.reasons()[0].text
	}
	return w.failLineOf(failures)
}

func (w wording) failLineOf(failures []gate.Finding) string {
	groups := groupFailures(withoutRepeatedSums(failures))
	line := w.quote(w.File) + " " + w.groupFailure(groups[0])
	var others words.Phrases
	for _, g := range groups[1:] {
		switch {
		case g[0].Damage(): // NaN follows from what came first
		case g[0].Loss != nil:
			others = append(others, "a lossy "+w.quote.Kind(g[0].Kind)+g.sites())
		default:
			others = append(others, w.countOf(g)+" "+string(g[0].Problem)+g.sites())
		}
	}
	line += words.If(others != nil, "; also "+others.String())

	named := groups[0].backends()
	if groups[0][0].Limit.Narrowing == nil {
		named = nil
	}
	if all := failureGroup(failures).backends(); !slices.Equal(all, named) {
		line += "; it fails on " + words.List(all)
	}
	return line
}

// withoutRepeatedSums leaves out a running sum whose result fails too, since they are one break.
func withoutRepeatedSums(failures []gate.Finding) []gate.Finding {
	resultFails := map[string]bool{}
	for _, f := range failures {
		if f.Kind == profile.Output && f.Problem == gate.Above {
			resultFails[f.Site.Name] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(failures), func(f gate.Finding) bool {
		return f.Kind == profile.RunningSum && f.Problem == gate.Above && resultFails[f.Site.Name]
	})
}

func groupFailures(failures []gate.Finding) (groups []failureGroup) {
	for _, f := range failures {
		i := slices.IndexFunc(groups, func(g failureGroup) bool {
			bothFaults := g[0].Fault != nil && f.Fault != nil
			return bothFaults || g[0].Fault == f.Fault && g[0].Kind == f.Kind && g[0].Problem == f.Problem
		})
		if i < 0 {
			i = len(groups)
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], f)
	}
	return groups
}

// backends names those on which any of the group fails, in the order of their table.
func (g failureGroup) backends() (names []string) {
	for _, b := range gate.Backends {
		if slices.ContainsFunc(g, func(f gate.Finding) bool { return slices.Contains(f.Backends, b.Name) }) {
			names = append(names, b.Name)
		}
	}
	return names
}

// sites says how many sites the group has, unless it has one.
func (g failureGroup) sites() string {
	return words.If(len(g) > 1, " at "+words.Count(len(g), "site"))
}

// countOf counts the columns of all of a group's sites.
func (w wording) countOf(g failureGroup) string {
	var columns int64
	for _, f := range g {
		columns += f.Columns
	}
	kind := g[0].Kind
	if kind == profile.Input {
		return words.Count(columns, "column")
	}
	return words.Count(columns, strings.ReplaceAll(w.quote.Kind(kind), " ", "-")+" "+unitOf(kind))
}

// failure says how one finding fails.
func (w wording) failure(f gate.Finding) string { return w.groupFailure(failureGroup{f}) }

func (w wording) groupFailure(g failureGroup) string {
	f := g[0]
	damage := "NaN or inf"
	if f.Problem == gate.Clamped {
		damage = "a result clamped at 65504"
	}
	switch {
	case f.Fault != nil:
		more := words.If(len(g) > 1, "; "+words.Count(len(g), "fault")+" in all")
		return fmt.Sprintf("met %s at %s: %s%s", damage, w.quote.Site(f.Site.Name), w.describeFault(f), more)
	case f.Loss != nil:
		return w.lossFailure(g)
	case f.Damage():
		return fmt.Sprintf("has %s with %s%s, from %s", w.countOf(g), damage, g.sites(), w.where(f.Column))
	}
	first := slices.Concat(w.where(f.Column), []string{w.value(f.Column)}, limitsMissed(f))
	return fmt.Sprintf("fails %s: %s %s%s: %s",
		g.limit(), w.countOf(g), f.Problem, words.If(len(g) > 1, g.sites()+", first"), first)
}

// limit names what the first of the group is held to.
func (g failureGroup) limit() string {
	limit := g[0].Limit
	if limit.Narrowing == nil {
		return "at " + windowName(limit.Window)
	}
	prescale := limit.Window.Prescale
	scaled := prescale != 0 && prescale != 1
	return words.If(scaled, fmt.Sprintf("at 2^%d ", math.Ilogb(prescale))) + "on " + words.List(g.backends())
}

// limitsMissed explains a finding whose edge is not simply its window's.
func limitsMissed(f gate.Finding) (phrases []string) {
	h := f.Limit
	margin := h.Top
	if f.Problem == gate.Below {
		margin = h.Bottom
	}
	if margin > 1 && (f.Problem == gate.Above || f.Problem == gate.Below) {
		edge := words.Exact(f.Edge)
		phrases = append(phrases, fmt.Sprintf("a margin of %sx puts the edge at %s", words.Exact(margin), edge))
	}
	if f.Problem == gate.Below && f.Gates && h.Below != (gate.Allowance{}) {
		phrases = append(phrases, "more than the policy allows")
	}
	if h.Narrowing != nil && len(f.Backends) <= 1 { // each backend has conditions of its own
		phrases = append(phrases, "narrowed "+conditions(h.Narrowing))
	}
	return phrases
}
