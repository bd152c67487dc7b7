package reports

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

const (
	// maxComment is GitHub's limit in characters. Bytes are counted, which are
	// never fewer.
	maxComment = 65536
	// leastRow is fewer bytes than any row of the table takes.
	leastRow = 64
	maxRoles = 8 // that a row names
)

// An extent is how much a comment shows. The worst runs come first
// for each, as do the rows.
type extent struct {
	runs     int // that are in the table
	rows     int // of each run
	detailed int // runs that have their findings and provenance
}

// Markdown renders a summary as a comment for GitHub, which it always fits.
func (s *Summary) Markdown() ([]byte, error) {
	c := newComment(s)
	e := extent{len(s.runs), c.mostRows, len(s.runs)}
	for _, step := range []struct {
		part  *int
		least int
	}{{&e.detailed, 1}, {&e.rows, 1}, {&e.runs, 1}, {&e.detailed, 0}} {
		if text, fits := c.try(e); fits {
			return text, nil
		}
		tooMany := step.least + sort.Search(*step.part-step.least, func(i int) bool {
			*step.part = step.least + i
			_, fits := c.try(e)
			return !fits
		})
		*step.part = max(step.least, tooMany-1)
	}
	return c.render(e)
}

type comment struct {
	*Summary
	verdict     profile.Verdict
	reason      string
	windowLines []string // the list above the table
	rank        []int    // of each run, from 0 for the worst
	mostRows    int
}

func newComment(s *Summary) *comment {
	c := &comment{Summary: s, rank: make([]int, len(s.runs))}
	order := make([]int, len(s.runs))
	verdicts := make([]profile.Verdict, len(s.runs))
	peaks := make([]float32, len(s.runs))
	for i := range s.runs {
		r := &s.runs[i]
		order[i] = i
		verdicts[i] = r.Verdict(true)
		c.mostRows = max(c.mostRows, len(r.Tables))
		peaks[i] = maxAbs(r.Judgements[0].Largest)
	}
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Or(int(verdicts[b]-verdicts[a]), cmp.Compare(peaks[b], peaks[a]))
	})
	for rank, i := range order {
		c.rank[i] = rank
	}
	c.verdict, c.reason = s.gateLine(render.Code)
	for i := range s.windows {
		c.windowLines = append(c.windowLines, c.window(i))
	}
	c.windowLines = append(c.windowLines, c.caveat(order, wording.othersLine), c.caveat(order, wording.unreached))
	return c
}

// window says whether all the runs fit a window, by the worst of them.
func (c *comment) window(window int) string {
	severity := func(j profile.Judgement) int64 { return 2*int64(j.Verdict) + min(1, j.Above+j.Below) }
	worst, alike := 0, 0
	all := c.runs[0].Judgements[window]
	for i := range c.runs {
		j := c.runs[i].Judgements[window]
		over := severity(j) - severity(c.runs[worst].Judgements[window])
		switch {
		case over > 0:
			worst = i
			alike = 1
		case over == 0:
			alike++
		}
		all.Span = all.Join(j.Span)
	}
	w := c.wording(worst, render.Code)
	j := w.Judgements[window]
	scope := ""
	if j.Verdict == profile.Pass {
		j = all // so that the room is the least that any run has
	}
	if len(c.runs) > 1 {
		scope = fmt.Sprintf(" for %d of %d profiles", alike, len(c.runs))
		if j.Verdict != profile.Pass {
			separator := ", such as "
			if alike == 1 {
				separator = ": "
			}
			scope += separator + render.Code(w.File)
		}
	}
	return w.verdictLineWith(j, func(word string) string { return "**" + word + "**" + scope })
}

// caveat is a line for the worst run that has one, so that "fits" does not
// stand alone above a long table.
func (c *comment) caveat(order []int, of func(wording) string) string {
	var lines []string
	for _, i := range order {
		if w := c.wording(i, render.Code); of(w) != "" {
			lines = append(lines, words.If(len(c.runs) > 1, render.Code(w.File)+": ")+of(w))
		}
	}
	if lines == nil {
		return ""
	}
	return lines[0] + words.If(len(lines) > 1, " Also in "+words.Count(len(lines)-1, "more profile")+".")
}

// try renders the comment, and reports whether it fits.
func (c *comment) try(e extent) ([]byte, bool) {
	rows := 0
	for i := range c.runs {
		if c.rank[i] < e.runs {
			rows += min(e.rows, len(c.runs[i].Tables))
		}
	}
	if rows*leastRow > maxComment { // which spares laying out a huge table
		return nil, false
	}
	text, err := c.render(e) // the last rendering reports any error
	return text, err == nil && len(text) <= maxComment
}

func (c *comment) render(e extent) ([]byte, error) {
	return render.Markdown(func(d *render.Document) { c.fill(d, e) })
}

func (c *comment) fill(d *render.Document, e extent) {
	switch {
	case c.Gated:
		d.Paragraph(d.Strong(words.Verdict(c.verdict)) + ": " + c.reason)
	case c.verdict != profile.Pass:
		d.Paragraph(d.Strong("Warning") + ": " + c.reason)
	}
	d.List(c.windowLines...)
	d.Paragraph(c.mixedBuilds(render.Code))
	var detailed []wording
	tables := map[profile.Kind][][]string{}
	rowsLeft := 0
	for i := range c.runs {
		w := c.wording(i, render.Code)
		if c.rank[i] < e.runs {
			rows := w.worstRows(e.rows)
			for _, r := range rows {
				tables[r.Kind] = append(tables[r.Kind], w.markdownRow(r))
			}
			rowsLeft += len(w.Tables) - len(rows)
		}
		if c.rank[i] < e.detailed {
			detailed = append(detailed, w)
		}
	}
	for _, kind := range profile.Kinds {
		t := render.NewTable("model", c.heading(kind), ">columns", ">min", ">p1", ">p50",
			">p99", ">max", ">below", ">above", ">zero")
		t.Rows = tables[kind]
		d.Table(t)
	}
	if len(tables) > 0 {
		d.Paragraph(fmt.Sprintf("Figures are each column's largest magnitude. Inputs are counted below and above %s.",
			windowName(c.windows[c.main])))
	}
	left := words.Present(
		words.If(len(c.runs) > e.runs, words.Count(len(c.runs)-e.runs, "profile")),
		words.If(rowsLeft > 0, words.Count(rowsLeft, "row")+" of the profiles shown"),
		words.If(e.runs > e.detailed, "the findings and provenance of "+words.Count(e.runs-e.detailed, "profile")))
	if len(left) > 0 {
		d.Paragraph("Left out, to fit a comment: "+strings.Join(left, "; ")+".",
			"The worst was kept, the verdict covers everything, and `--format json` has it all.")
	}
	for _, w := range detailed {
		markdownFindings(d, w)
	}
	d.Fold("Coverage, provenance and commands", func() {
		for _, w := range detailed {
			d.Paragraph(d.Strong(w.name()))
			repeat := render.Field{Label: "to repeat", Phrases: []string{render.CodeSpan(w.repeat())}}
			d.Fields(append(w.provenance(), repeat)...)
		}
		d.Paragraph("This report: " + render.CodeSpan(c.repeat()))
	})
}

// worstRows returns at most limit of the run's rows, in their order. It keeps
// those with columns outside the window, and then the largest.
func (w wording) worstRows(limit int) (rows []profile.Row) {
	if len(w.Tables) <= limit {
		return w.Tables
	}
	order := make([]int, len(w.Tables))
	outside := make([]int64, len(w.Tables))
	peak := make([]float32, len(w.Tables))
	for i, r := range w.Tables {
		below, above := w.outside(r)
		order[i] = i
		outside[i] = min(1, below+above+r.Nonfinite)
		peak[i] = maxAbs(r.Largest)
	}
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Or(int(outside[b]-outside[a]), cmp.Compare(peak[b], peak[a]))
	})
	for _, i := range slices.Sorted(slices.Values(order[:limit])) {
		rows = append(rows, w.Tables[i])
	}
	return rows
}

func (w wording) markdownRow(r profile.Row) []string {
	const maxName = 60 // characters; every row is padded to the longest
	spread := w.spread(r)
	labels := w.labels(r)
	below, above := w.outside(r)
	if len(labels) > maxRoles {
		labels = append(labels[:maxRoles], "…")
	}
	if below > 0 && hasLowerLimit(r) {
		spread[0] = "**" + spread[0] + " !**"
	}
	if above+r.Clamped > 0 {
		spread[4] = "**" + spread[4] + " !**"
	}
	columns := fmt.Sprint(r.Columns) + words.If(r.Nonfinite > 0, fmt.Sprintf(" (**%d NaN/inf**)", r.Nonfinite))
	model := render.Code(words.Clip(w.Label, maxName))
	return slices.Concat([]string{model, strings.Join(labels, " / "), columns}, spread,
		[]string{fmt.Sprint(below), fmt.Sprint(above), fmt.Sprint(r.Zero)})
}

func markdownFindings(d *render.Document, w wording) {
	d.Heading(w.title()...)
	for _, warning := range w.warnings() {
		d.Warning(warning)
	}
	d.Paragraph(w.firstFault()...)
	d.Paragraph(slices.Concat(w.prescales(), w.notCovered(), []string{w.control()})...)
	d.Table(w.kinds())
	if predictions := w.predictions(); predictions != nil {
		d.Paragraph(predictionHeading)
		d.List(predictions...)
	}
	findings, rest := w.findings()
	d.Table(findings)
	d.Note(rest)
}

// maxAbs is 0 for no column.
func maxAbs(c *profile.Column) float32 {
	if c == nil {
		return 0
	}
	return c.MaxAbs
}
