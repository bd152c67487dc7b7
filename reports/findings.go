package reports

import (
	"slices"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

const maxFindings = 10 // that a report for people lists

// findings lists the first findings in graph order, with the phrases that
// describe each, and says what it left out. Faults get the places first, then
// what is outside its window, and last the NaN and inf that follow from those.
func (w wording) findings() (t render.Table, rest string) {
	const ranks = 4
	firstDamage := slices.IndexFunc(w.Findings, func(f gate.Finding) bool { return f.Damage() })
	var byRank [ranks][]int
	echoes := echoesIn(w.Findings)
	for i, f := range w.Findings {
		rank := 3
		switch {
		case echoes[i]:
			continue
		case f.Fault != nil || i == firstDamage:
			rank = 0
		case f.Damage():
			rank = 2
		case f.Gates || f.Problem == gate.Above || f.Loss != nil:
			rank = 1
		}
		byRank[rank] = append(byRank[rank], i)
	}
	half := func(list []int) []int { return list[:min(len(list), maxFindings/2)] }
	chosen := slices.Concat(half(byRank[0]), byRank[1], half(byRank[2]), half(byRank[3]))
	var first []gate.Finding
	for _, i := range slices.Sorted(slices.Values(chosen[:min(len(chosen), maxFindings)])) {
		first = append(first, w.Findings[i])
	}
	left := len(w.Findings) - len(first)
	if left > 0 && len(first) == len(slices.Concat(byRank[:]...)) {
		return w.findingsTable(first), "Norms and running sums that only repeat these are left to --format json."
	}
	return w.findingsTable(first), render.AndMore(left)
}

func (w wording) findingsTable(findings []gate.Finding) render.Table {
	t := render.NewTable("at "+w.main().Window.Name(), "site", "finding")
	for _, f := range findings {
		phrases := w.describe(f)
		if f.Kind != "" && f.Kind != profile.Input {
			phrases[0] = w.quote.Kind(f.Kind) + ": " + phrases[0]
		}
		t.AddDetailed([]string{string(f.Problem), w.quote.Site(f.Site.Name)}, phrases)
	}
	return t
}

// echoesIn marks the findings that only repeat another: a running sum that is as its result is, and a
// norm that reads the residual stream after the result or the norm that showed how large it is. A gate
// that holds norms keeps the first that fails it.
func echoesIn(findings []gate.Finding) map[int]bool {
	echoes := map[int]bool{}
	atResult := map[*profile.Site]gate.Problem{}
	shown := map[gate.Problem]bool{}
	hasFailed := false
	for i, f := range findings {
		switch {
		case f.Damage():
		case f.Kind == profile.NormInput:
			echoes[i] = (shown[f.Problem] || shown[gate.Above]) && (hasFailed || !f.Gates)
			shown[f.Problem] = true
			hasFailed = hasFailed || f.Gates
		case f.Kind == profile.Output:
			atResult[f.Site] = f.Problem
			shown[f.Problem] = true
		case f.Kind == profile.RunningSum:
			echoes[i] = atResult[f.Site] == f.Problem
		}
	}
	return echoes
}

func (w wording) describe(f gate.Finding) words.Phrases {
	phrases := append([]string{w.value(f.Column)}, w.token(f.Column)...)
	isSmall := f.Problem == gate.Below || f.Problem == gate.Near && f.Edge != f.Limit.Window.High
	if isSmall {
		phrases = words.Present(append(phrases, channelName(f.Kind, f.Channel))...)
	} else {
		phrases = append(phrases, channelPhrases(f.Kind, f.Channel)...)
	}
	switch {
	case f.Fault != nil:
		return w.describeFault(f)
	case f.Damage():
		if f.Problem == gate.Nonfinite {
			phrases[0] = words.Count(int(f.Nonfinite), "element")
		}
		return words.Present(append(phrases, firstOf(f.Columns, unitOf(f.Kind)))...)
	case f.Loss != nil:
		phrases = append(phrases, "in "+f.Loss.Type+" "+lossFigure(f.Kind, f.Loss))
		return words.Present(append(phrases, words.If(w.summary.Gated && !f.Gates, "not gated"))...)
	case f.Problem == gate.Near && f.Edge == f.Limit.Window.High:
		return append(phrases, words.Times(f.Edge/float64(f.MaxAbs))+" of room at the top")
	case f.Problem == gate.Near:
		return append(phrases, words.Times(float64(f.MaxAbs)/f.Edge)+" of room at the bottom")
	}
	phrases = append(phrases, words.If(f.Columns > 1, "worst of "+words.Count(f.Columns, unitOf(f.Kind))))
	phrases = append(phrases, words.If(f.NMSE > 0, "NMSE "+words.Rounded(f.NMSE, 2)))
	if f.Limit.Window != w.main().Window && f.Limit.Narrowing == nil {
		phrases = append(phrases, "checked against "+windowName(f.Limit.Window))
	}
	phrases = append(phrases, limitsMissed(f)...)
	switch {
	case f.Gates:
	case f.Limit.Gates && f.Limit.Lower:
		phrases = append(phrases, "allowed")
	case w.summary.Gated || f.Problem == gate.Below:
		phrases = append(phrases, "not gated")
	}
	return words.Present(phrases...)
}
