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
	maxRoles = 8  // that a row names
	maxName  = 60 // characters of a model's; every row is padded to the longest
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
	verdict  profile.Verdict
	reason   string
	extremes string
	order    []int // of the runs, the worst first
	rank     []int // of each run, in that order
	mostRows int
}

func newComment(s *Summary) *comment {
	c := &comment{Summary: s, order: s.worstFirst(), rank: make([]int, len(s.runs))}
	for rank, i := range c.order {
		c.rank[i] = rank
		c.mostRows = max(c.mostRows, len(s.runs[i].Tables))
	}
	c.verdict, c.reason = s.gateLine(render.Code)
	c.extremes = c.extremesSentence()
	return c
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
	c.fillVerdict(d)
	if c.Gated {
		d.Paragraph(d.Strong(words.Verdict(c.verdict)) + ": " + c.reason)
	}
	d.Paragraph(c.extremes)
	d.Paragraph(c.mixedBuilds(render.Code))
	var detailed []wording
	tables := map[profile.Kind][][]string{}
	rowsLeft := 0
	for i := range c.runs {
		w := c.wording(i, render.Code)
		if c.rank[i] < e.runs {
			rows := w.worstRows(e.rows)
			for _, r := range rows {
				tables[r.Kind] = append(tables[r.Kind], w.markdownRow(d.Style, r))
			}
			rowsLeft += len(w.Tables) - len(rows)
		}
		if c.rank[i] < e.detailed {
			detailed = append(detailed, w)
		}
	}
	// Several models' tables would bury the thread, unless they are what was asked for.
	foldsTables := len(c.runs) > 1 && c.By == "" && !c.ShowAll
	if len(c.runs) > 1 {
		d.Table(c.overview(d.Style, slices.Sorted(slices.Values(c.order[:e.runs]))))
	}
	if !foldsTables {
		c.fillTables(d, tables)
	}
	left := words.Present(
		words.If(len(c.runs) > e.runs, words.Count(len(c.runs)-e.runs, "profile")),
		words.If(rowsLeft > 0, words.Count(rowsLeft, "row")+" of the profiles shown"),
		words.If(e.runs > e.detailed, "the findings and provenance of "+words.Count(e.runs-e.detailed, "profile")))
	if len(left) > 0 {
		d.Paragraph("Left out, to fit a comment: "+strings.Join(left, "; ")+".",
			"The worst was kept, the verdict covers everything, and `--format json` has it all.")
	}
	if foldsTables {
		d.Fold("Inputs by role", func() { c.fillTables(d, tables) })
	}
	d.Fold("Other kinds and findings", func() {
		for _, w := range detailed {
			c.fillFindings(d, w)
		}
	})
	d.Fold("Coverage, provenance and commands", func() {
		for _, w := range detailed {
			d.Paragraph(d.Strong(w.name()))
			repeat := render.Field{Label: "to repeat", Phrases: []string{render.CodeSpan(w.repeat())}}
			d.Fields(append(w.provenance(), repeat)...)
		}
		d.Paragraph("This report: " + render.CodeSpan(c.repeat()))
	})
}

func (c *comment) fillTables(d *render.Document, tables map[profile.Kind][][]string) {
	for _, kind := range profile.Kinds {
		t := render.NewTable("model", c.heading(kind), ">columns", ">min", ">p1", ">p50",
			">p99", ">max", ">below", ">above", ">zero", ">channel")
		t.Rows = tables[kind]
		d.Table(t)
	}
	if len(tables) > 0 {
		d.Paragraph(fmt.Sprintf("Figures are each column's largest magnitude. Inputs are counted below and above %s.",
			windowName(c.windows[c.main])))
	}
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

func (w wording) markdownRow(style render.Style, r profile.Row) []string {
	spread := w.spread(r)
	labels := w.labels(r)
	below, above := w.outside(r)
	if len(labels) > maxRoles {
		labels = append(labels[:maxRoles], "…")
	}
	spread[0] = strongIf(style, below > 0 && hasLowerLimit(r), spread[0])
	spread[4] = strongIf(style, above+r.Clamped > 0, spread[4])
	columns := fmt.Sprint(r.Columns) + words.If(r.Nonfinite > 0, fmt.Sprintf(" (**%d NaN/inf**)", r.Nonfinite))
	model := render.Code(words.Clip(w.Label, maxName))
	return slices.Concat([]string{model, strings.Join(labels, " / "), columns}, spread,
		[]string{fmt.Sprint(below), fmt.Sprint(above), fmt.Sprint(r.Zero), channelCell(r.Largest)})
}

func (c *comment) fillFindings(d *render.Document, w wording) {
	d.Heading(w.title()...)
	if w.runSummary != &c.runs[c.order[0]] { // the comment opens with that one's
		w.fillVerdict(d)
	}
	for _, j := range w.Judgements {
		d.Paragraph(w.verdictLine(j))
	}
	d.Paragraph(slices.Concat(w.prescales(), w.notCovered(), []string{w.passedControl()})...)
	w.fillKinds(d)
	d.Table(w.paths())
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
