package reports

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

const maxChanges = 15 // that a diff for people lists

func (d *Diff) lay(l *layout) {
	l.show(d.sideBySide(l.quote), math.MaxInt)
	if models := d.models(l.quote); models != "" {
		l.say("Note that " + models + ".")
	}
	l.say(d.findings(l.quote)...)
	t := newTable(">moved", "kind", "site", ">old", ">new", ">differ", "where")
	for _, c := range d.moved() {
		before, after := d.values(c)
		ratio, where := d.ratio(c.Ratio), ""
		if c.Nonfinite[0] != c.Nonfinite[1] {
			ratio, before, after = "NaN/inf", count(c.Nonfinite[0], "column"), count(c.Nonfinite[1], "column")
		} else {
			where = statement(d.wording(1, l.quote).token(c.New)).String()
		}
		t.add(ratio, string(c.Kind), l.quote(c.Site.Name), before, after, fmt.Sprintf("%d/%d", c.Differing, c.Compared), where)
	}
	l.show(t, maxChanges)
	var notes []string
	for _, reason := range slices.Concat(d.describeAll(d.Damage(false), l.quote), d.describeAll(d.Incomplete(), l.quote)) {
		notes = append(notes, "Note that "+reason+".")
	}
	for _, reason := range d.describeAll(d.Uncompared(), l.quote) {
		notes = append(notes, "Not compared: "+reason+".")
	}
	l.say(notes...)
	if verdict, reason := d.outcome(l.quote); d.Gated {
		subject := map[bool]string{true: "no site's extremes", false: "no column"}[d.Extremes]
		if len(d.Kinds) > 0 {
			subject += " of " + strings.Trim(fmt.Sprint(d.Kinds), "[]")
		}
		l.say(l.strong(verdictWords[verdict]) + ": " + cmp.Or(reason, fmt.Sprintf("%s moved by more than %sx", subject, exact(d.Ratio))))
	}
}

var verdictWords = [...]string{profile.Pass: "PASS", profile.Unjudged: "NO VERDICT", profile.Fail: "FAIL"}

// sideBySide has the profiles' names, and each fact in which they differ.
func (d *Diff) sideBySide(quote style) table {
	t := newTable("", sides[0], sides[1])
	facts := func(side int) [][2]string {
		w := d.wording(side, quote)
		f := w.facts()
		var devices []string
		for _, device := range productsByDevice(f) {
			devices = append(devices, quote(device.name))
		}
		return [][2]string{
			{"profile", quote(w.File)}, {"model", w.name()}, {"tokens", fmt.Sprint(f.Tokens)},
			{"fingerprint", quote(short(f.Model.Fingerprint))},
			{"adapters", quote(gate.Fingerprints(f.Model.Adapters).String())},
			{"prompts", quote(short(promptsHash(f.Prompts)))},
			{"llama.cpp", quote(strings.Join(present(f.Engine.Build, short(f.Engine.Commit)), " "))}, {"libraries", quote(short(f.Engine.Hash))},
			{"devices", strings.Join(devices, ", ")}, {"settings", d.ownSettings(side, quote)},
		}
	}
	const always = 3
	before, after := facts(0), facts(1)
	for i := range before {
		if i < always || before[i] != after[i] {
			t.add(before[i][0], cmp.Or(before[i][1], "-"), cmp.Or(after[i][1], "-"))
		}
	}
	return t
}

// ownSettings are those of one side that the other does not have.
func (d *Diff) ownSettings(side int, quote style) string {
	list := func(side int) (settings []string) {
		for _, phrase := range d.wording(side, plain).settings() {
			settings = append(settings, strings.Split(strings.ReplaceAll(phrase, " -", "\n-"), "\n")...)
		}
		return settings
	}
	other := list(1 - side)
	return quote(strings.Join(slices.DeleteFunc(list(side), func(s string) bool { return slices.Contains(other, s) }), " "))
}

func (d *Diff) findings(quote style) []string {
	compared, differing := d.Total(func(c *profile.Change) int64 { return c.Compared }), d.Total(func(c *profile.Change) int64 { return c.Differing })
	method := "Column by column, on the same tokens"
	if d.Extremes {
		method = "By each site's extremes" + nonzero(len(d.Unlike), ", since "+d.Unlike)
	}
	sentences := []string{fmt.Sprintf("%s: %d of %d maxima differ, %d by more than %sx.",
		method, differing, compared, d.Total(func(c *profile.Change) int64 { return c.Beyond }), exact(d.Ratio))}
	describe := func(c *profile.Change) string {
		if c.Nonfinite[0] != c.Nonfinite[1] {
			return seriesLabel(c.SiteKind, quote) + ", in its NaN or inf"
		}
		return seriesLabel(c.SiteKind, quote) + ", by up to " + d.ratio(c.Ratio)
	}
	first, far := d.First(differs), d.First(beyond)
	if first != nil {
		sentences = append(sentences, "The first to differ is "+describe(first)+".")
	}
	if far != nil && far != first {
		sentences = append(sentences, fmt.Sprintf("The first past %sx is %s.", exact(d.Ratio), describe(far)))
	}
	if first != nil && !d.Extremes && slices.Contains(d.New.Run.Settings.Flags, "-n") {
		sentences = append(sentences, "Generated tokens may themselves differ.")
	}
	return sentences
}

// ratio has enough digits to differ from 1, and to stay on its side of the limit.
func (d *Diff) ratio(v float64) string {
	if math.IsInf(v, 0) {
		return "inf"
	}
	for digits := 3; ; digits++ {
		text := rounded(v, digits)
		shown, _ := strconv.ParseFloat(text, 64) // rounded writes nothing else
		if digits == exactDigits || (shown > 1) == (v > 1) && (shown > d.Ratio) == (v > d.Ratio) {
			return text + "x"
		}
	}
}

// values writes the worst pair with enough digits to tell them apart.
func (d *Diff) values(c *profile.Change) (before, after string) {
	if c.Old == nil {
		return "-", "-"
	}
	middle := (float64(c.Old.MaxAbs) + float64(c.New.MaxAbs)) / 2
	windows := []profile.Window{profile.Prescaled(0), profile.Prescaled(usualExponent), {Low: middle, High: middle}}
	write := func(column *profile.Column) string {
		if column.MaxAbs == 0 {
			return "0"
		}
		return map[bool]string{true: "≤"}[column.Bound] + figure(column.MaxAbs, windows)
	}
	return write(c.Old), write(c.New)
}
