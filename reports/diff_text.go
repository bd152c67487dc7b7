package reports

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

const maxChanges = 15 // that a diff for people lists

// Fill implements [render.Report].
func (d *Diff) Fill(doc *render.Document) {
	doc.Table(d.sideBySide(doc.Quote))
	if models := d.models(doc.Quote); models != "" {
		doc.Paragraph("Note that " + models + ".")
	}
	doc.Paragraph(d.findings(doc.Quote)...)
	t := render.NewTable(">moved", "kind", "site", ">old", ">new", ">differ", "where")
	for _, c := range d.moved() {
		before, after := d.values(c)
		ratio := words.Ratio(c.Ratio, d.Ratio)
		where := ""
		if c.Nonfinite[0] != c.Nonfinite[1] {
			ratio = "NaN/inf"
			before = words.Count(c.Nonfinite[0], "column")
			after = words.Count(c.Nonfinite[1], "column")
		} else {
			where = words.Phrases(d.wording(1, doc.Quote).token(c.New)).String()
		}
		differ := fmt.Sprintf("%d/%d", c.Differing, c.Compared)
		t.Add(ratio, string(c.Kind), doc.Quote.Site(c.Site.Name), before, after, differ, where)
	}
	doc.LongTable(t, maxChanges)
	var notes []string
	for _, reason := range d.describeAll(slices.Concat(d.Damage(false), d.Incomplete()), doc.Quote) {
		notes = append(notes, "Note that "+reason+".")
	}
	for _, reason := range d.describeAll(d.Uncompared(), doc.Quote) {
		notes = append(notes, "Not compared: "+reason+".")
	}
	doc.Paragraph(notes...)
	if d.Gated {
		verdict, reason := d.outcome(doc.Quote)
		if verdict == profile.Pass {
			reason = d.passed()
		}
		doc.Paragraph(doc.Strong(words.Verdict(verdict)) + ": " + reason)
	}
}

// passed says what a pass proves.
func (d *Diff) passed() string {
	subject := "no column"
	if d.Extremes {
		subject = "no site's extremes"
	}
	if len(d.Kinds) > 0 {
		subject += " of " + strings.Trim(fmt.Sprint(d.Kinds), "[]")
	}
	return fmt.Sprintf("%s moved by more than %sx", subject, words.Exact(d.Ratio))
}

// sideBySide has the profiles' names, and each fact in which they differ.
func (d *Diff) sideBySide(quote words.Quote) render.Table {
	t := render.NewTable("", sides[0], sides[1])
	facts := func(side int) [][2]string {
		w := d.wording(side, quote)
		f := w.facts()
		var devices []string
		for _, device := range matmulsByDevice(f) {
			devices = append(devices, quote(device.name))
		}
		commit := words.ShortHash(f.Engine.Commit)
		return [][2]string{
			{"profile", quote(w.File)}, {"model", w.name()}, {"tokens", fmt.Sprint(f.Tokens)},
			{"fingerprint", quote(words.ShortHash(f.Model.Fingerprint))},
			{"adapters", quote(gate.Fingerprints(f.Model.Adapters).String())},
			{"prompts", quote(words.ShortHash(words.PromptsHash(f.Prompts)))},
			{"llama.cpp", quote(strings.Join(words.Present(words.EngineName(f.Engine), commit), " "))},
			{"libraries", quote(words.ShortHash(f.Engine.Hash))},
			{"devices", strings.Join(devices, ", ")}, {"settings", d.ownSettings(side, quote)},
		}
	}
	const always = 3
	before := facts(0)
	after := facts(1)
	for i := range before {
		if i < always || before[i] != after[i] {
			t.Add(before[i][0], cmp.Or(before[i][1], "-"), cmp.Or(after[i][1], "-"))
		}
	}
	return t
}

// ownSettings are those of one side that the other does not have.
func (d *Diff) ownSettings(side int, quote words.Quote) string {
	list := func(side int) []string {
		run := &d.runs[side].Run
		return append(words.EngineFlags(run.Settings), words.Quote(render.Plain).Environment(run.Engine)...)
	}
	other := list(1 - side)
	own := slices.DeleteFunc(list(side), func(s string) bool { return slices.Contains(other, s) })
	return quote(strings.Join(own, " "))
}

func (d *Diff) findings(quote words.Quote) []string {
	compared := d.Total(func(c *profile.Change) int64 { return c.Compared })
	differing := d.Total(func(c *profile.Change) int64 { return c.Differing })
	method := "Column by column, on the same tokens"
	if d.Extremes {
		method = "By each site's extremes" + words.If(d.Unlike != "", ", since "+d.Unlike)
	}
	sentences := []string{fmt.Sprintf("%s: %d of %d maxima differ, %d by more than %sx.",
		method, differing, compared, d.Total(func(c *profile.Change) int64 { return c.Beyond }), words.Exact(d.Ratio))}
	describe := func(c *profile.Change) string {
		if c.Nonfinite[0] != c.Nonfinite[1] {
			return seriesLabel(c.SiteKind, quote) + ", in its NaN or inf"
		}
		return seriesLabel(c.SiteKind, quote) + ", by up to " + words.Ratio(c.Ratio, d.Ratio)
	}
	first := d.First(differs)
	far := d.First(beyond)
	if first != nil {
		sentences = append(sentences, "The first to differ is "+describe(first)+".")
	}
	if far != nil && far != first {
		sentences = append(sentences,
			fmt.Sprintf("The first that exceeds %sx is %s.", words.Exact(d.Ratio), describe(far)))
	}
	if first != nil && !d.Extremes && slices.Contains(d.New.Run.Settings.Flags, "-n") {
		sentences = append(sentences, "Generated tokens may themselves differ.")
	}
	return sentences
}

// values writes the worst pair with enough digits to tell them apart.
func (d *Diff) values(c *profile.Change) (before, after string) {
	if c.Old == nil {
		return "-", "-"
	}
	middle := (float64(c.Old.MaxAbs) + float64(c.New.MaxAbs)) / 2
	windows := append(words.UsualWindows(), profile.Window{Low: middle, High: middle})
	write := func(column *profile.Column) string {
		if column.MaxAbs == 0 {
			return "0"
		}
		return words.If(column.Bound, "≤") + words.Figure(column.MaxAbs, windows)
	}
	return write(c.Old), write(c.New)
}
