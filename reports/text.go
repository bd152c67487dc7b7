package reports

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// rolesWidth is in characters. "ffn_gate_exps / ffn_up_exps" fits.
const rolesWidth = 28

// Fill lays the summary out one profile after another, as a terminal shows it.
func (s *Summary) Fill(d *render.Document) {
	for i := range s.runs {
		if i > 0 {
			d.Rule()
		}
		s.wording(i, d.Quote).fill(d)
	}
	d.Paragraph(s.mixedBuilds(d.Quote))
	if s.Gated {
		verdict, reason := s.gateLine(d.Quote)
		d.Paragraph(d.Strong(words.Verdict(verdict)) + ": " + reason)
	}
}

func (w wording) fill(d *render.Document) {
	d.Heading(w.title()...)
	w.fillVerdict(d)
	d.Table(w.fittedRanges(profile.Input))
	w.fillWindows(d)
	w.fillKinds(d)
	d.Table(w.paths())
	d.Paragraph(w.passedControl())
	for _, kind := range profile.Kinds[1:] {
		d.Table(w.fittedRanges(kind))
	}
	findings, rest := w.findings()
	d.Table(findings)
	d.Note(rest)
	d.Fields(w.provenance()...)
}

func (w wording) fillWindows(d *render.Document) {
	d.Table(w.verdictTable())
	d.Note(append(w.prescales(), w.notCovered()...)...)
}

// fittedRanges narrows the column of roles if the table is too wide for a terminal.
func (w wording) fittedRanges(kind profile.Kind) render.Table {
	t := w.rangeTable(kind, rolesWidth)
	over := t.HeaderWidth() - render.TextWidth // the header is about the longest line
	if over > 0 {
		return w.rangeTable(kind, rolesWidth-over-len(render.Gutter))
	}
	return t
}

// rangeTable has a kind's rows, with their labels broken at labelWidth.
func (w wording) rangeTable(kind profile.Kind, labelWidth int) render.Table {
	rows := slices.DeleteFunc(slices.Clone(w.Tables), func(r profile.Row) bool { return r.Kind != kind })
	anyZero := slices.ContainsFunc(rows, func(r profile.Row) bool { return r.Zero > 0 })
	anyNonfinite := slices.ContainsFunc(rows, func(r profile.Row) bool { return r.Nonfinite > 0 })
	optional := func(zero, nonfinite string) []string {
		return words.Present(words.If(anyZero, zero), words.If(anyNonfinite, nonfinite))
	}
	anyChannel := anyHasChannel(rows)
	channel := func(cell string) []string {
		if !anyChannel {
			return nil
		}
		return []string{cell}
	}
	t := render.NewTable(slices.Concat(
		[]string{w.summary.heading(kind), ">columns"},
		optional(">zero", mark(">NaN/inf", false)),
		[]string{mark(">min", false), ">p1", ">p50", ">p99", mark(">max", false)},
		channel(">channel"), []string{"where"})...)
	for _, r := range rows {
		below, above := w.outside(r)
		spread := w.spread(r)
		spread[0] = mark(spread[0], below > 0 && hasLowerLimit(r))
		spread[4] = mark(spread[4], above+r.Clamped > 0)
		t.Add(slices.Concat(
			[]string{words.Fill(w.labels(r), " /", labelWidth), fmt.Sprint(r.Columns)},
			optional(fmt.Sprint(r.Zero), mark(fmt.Sprint(r.Nonfinite), r.Nonfinite > 0)),
			spread, channel(channelCell(r.Largest)), []string{w.whereLargest(r)})...)
	}
	return t
}

// mark flags a figure that fails, and pads the others to stay in line with it.
func mark(figure string, fails bool) string {
	if fails {
		return figure + " !"
	}
	return figure + "  "
}

// layerPrefix matches up to a site's layer, also where its role is split by that.
var layerPrefix = regexp.MustCompile(`^.*blk\.\d+`)

// whereLargest says of a row's largest column what the row's label does not.
func (w wording) whereLargest(r profile.Row) string {
	if r.Largest == nil {
		return ""
	}
	site := r.Largest.Site
	switch w.summary.By {
	case "", profile.BySite:
		withoutRole := strings.TrimSuffix(strings.TrimSuffix(site.Name, site.Role), ".")
		return w.quote(cmp.Or(layerPrefix.FindString(site.Name), withoutRole))
	case profile.ByLayer:
		return w.quote.Site(cmp.Or(site.Role, site.Name))
	}
	return w.quote.Site(site.Name)
}

func (w wording) verdictTable() (t render.Table) {
	for _, j := range w.Judgements {
		word, details := w.verdict(j)
		t.AddDetailed([]string{j.Window.Name(), edges(j), word}, details...)
	}
	return t
}
