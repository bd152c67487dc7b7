package reports

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/renderer"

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

// An extent is how much a comment shows. The runs that fare worst come first
// for each, as do the rows.
type extent struct {
	runs     int // that are in the table
	rows     int // of each run
	detailed int // runs that have their findings and provenance
}

// Markdown renders a summary as a comment for GitHub, which it always fits.
func Markdown(s *Summary) ([]byte, error) {
	c := newComment(s)
	e := extent{len(s.Runs), c.mostRows, len(s.Runs)}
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
	opening  []string // paragraphs
	rank     []int    // of each run, from 0 for the worst
	mostRows int
}

func newComment(s *Summary) *comment {
	c := &comment{Summary: s, rank: make([]int, len(s.Runs))}
	order, verdicts, peaks := make([]int, len(s.Runs)), make([]profile.Verdict, len(s.Runs)), make([]float32, len(s.Runs))
	for i := range s.Runs {
		r := &s.Runs[i]
		order[i], verdicts[i], c.mostRows = i, r.Verdict(true), max(c.mostRows, len(r.Tables))
		peaks[i] = cmp.Or(r.Judgements[0].Largest, &profile.Column{}).MaxAbs
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Or(int(verdicts[b]-verdicts[a]), cmp.Compare(peaks[b], peaks[a])) })
	for rank, i := range order {
		c.rank[i] = rank
	}
	if word, reason := s.gateLine(code); s.Gated {
		c.opening = append(c.opening, fmt.Sprintf("**%s**: %s", word, reason))
	} else if word != "PASS" {
		c.opening = append(c.opening, "**Warning**: "+reason)
	}
	var windows []string
	for i := range s.Windows {
		windows = append(windows, c.window(i))
	}
	windows = append(windows, c.reservation(order, wording.othersLine), c.reservation(order, wording.unreached))
	c.opening = append(c.opening, strings.Join(present(windows...), "\n"), s.mixedBuilds(code))
	return c
}

// window says how a window fares over all the runs, by the one that fares worst.
func (c *comment) window(window int) string {
	gravity := func(j profile.Judgement) int64 { return 2*int64(j.Verdict) + min(1, j.Above+j.Below) }
	worst, alike := 0, 0
	all := c.Runs[0].Judgements[window]
	for i := range c.Runs {
		j := c.Runs[i].Judgements[window]
		switch over := gravity(j) - gravity(c.Runs[worst].Judgements[window]); {
		case over > 0:
			worst, alike = i, 1
		case over == 0:
			alike++
		}
		all.Span = all.Join(j.Span)
	}
	w := c.wording(worst, code)
	j, scope := w.Judgements[window], ""
	if j.Verdict == profile.Pass {
		j = all // so that the room is the least that any run has
	}
	if len(c.Runs) > 1 {
		scope = fmt.Sprintf(" for %d of %d profiles", alike, len(c.Runs))
		if j.Verdict != profile.Pass {
			scope += map[bool]string{true: ": ", false: ", such as "}[alike == 1] + code(w.File)
		}
	}
	return "- " + w.verdictLineWith(j, func(word string) string { return "**" + word + "**" + scope })
}

// reservation is a line for the worst run that has one, so that "holds" does not
// stand alone above a long table.
func (c *comment) reservation(order []int, of func(wording) string) string {
	var lines []string
	for _, i := range order {
		if w := c.wording(i, code); of(w) != "" {
			lines = append(lines, nonzero(len(c.Runs)-1, code(w.File)+": ")+of(w))
		}
	}
	if lines == nil {
		return ""
	}
	return "- " + lines[0] + nonzero(len(lines)-1, " Also in "+count(len(lines)-1, "more profile")+".")
}

// try renders the comment, and reports whether it fits.
func (c *comment) try(e extent) ([]byte, bool) {
	rows := 0
	for i := range c.Runs {
		if c.rank[i] < e.runs {
			rows += min(e.rows, len(c.Runs[i].Tables))
		}
	}
	if rows*leastRow > maxComment { // which spares laying out a huge table
		return nil, false
	}
	text, err := c.render(e) // the last rendering reports any error
	return text, err == nil && len(text) <= maxComment
}

func (c *comment) render(e extent) ([]byte, error) {
	var d document
	for _, paragraph := range c.opening {
		d.add(paragraph)
	}
	var detailed []wording
	tables, rowsLeft := map[profile.Kind][][]string{}, 0
	for i := range c.Runs {
		w := c.wording(i, code)
		if c.rank[i] < e.runs {
			rows := w.gravestRows(e.rows)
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
		d.add(markdownTable(&d, table{
			header:  []string{"model", c.heading(kind), "columns", "min", "p1", "p50", "p99", "max", "below", "above", "zero"},
			figures: append([]bool{false, false}, slices.Repeat([]bool{true}, 9)...), rows: tables[kind],
		}))
	}
	if len(tables) > 0 {
		d.add(fmt.Sprintf("Figures are each column's largest magnitude. Inputs are counted below and above %s.", windowName(c.Windows[c.Main])))
	}
	if left := present(
		nonzero(len(c.Runs)-e.runs, count(len(c.Runs)-e.runs, "profile")), nonzero(rowsLeft, count(rowsLeft, "row")+" of the profiles shown"),
		nonzero(e.runs-e.detailed, "the findings and provenance of "+count(e.runs-e.detailed, "profile")),
	); len(left) > 0 {
		d.add("Left out, to fit a comment: " + strings.Join(left, "; ") + ". What fares worst was kept, the verdict covers everything, and `--format json` has it all.")
	}
	for _, w := range detailed {
		markdownFindings(&d, w)
	}
	d.add("<details><summary>Coverage, provenance and commands</summary>")
	for _, w := range detailed {
		markdownProvenance(&d, w)
	}
	d.add("This report: " + span(c.repeat()))
	d.add("</details>")
	return d.bytes()
}

// gravestRows returns at most limit of the run's rows, in their order. It keeps
// those with columns outside the window, and then the largest.
func (w wording) gravestRows(limit int) (rows []profile.Row) {
	if len(w.Tables) <= limit {
		return w.Tables
	}
	order, outside, peak := make([]int, len(w.Tables)), make([]int64, len(w.Tables)), make([]float32, len(w.Tables))
	for i, r := range w.Tables {
		below, above := w.outside(r)
		order[i], outside[i], peak[i] = i, min(1, below+above+r.Nonfinite), cmp.Or(r.Largest, &profile.Column{}).MaxAbs
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Or(int(outside[b]-outside[a]), cmp.Compare(peak[b], peak[a])) })
	for _, i := range slices.Sorted(slices.Values(order[:limit])) {
		rows = append(rows, w.Tables[i])
	}
	return rows
}

func (w wording) markdownRow(r profile.Row) []string {
	const maxName = 60 // characters; every row is padded to the longest
	spread, labels := w.spread(r), w.labels(r)
	below, above := w.outside(r)
	if len(labels) > maxRoles {
		labels = append(labels[:maxRoles], "…")
	}
	for at, fails := range map[int]bool{0: below > 0 && isHeldLow(r), len(spread) - 1: above+r.Clamped > 0} {
		if fails {
			spread[at] = "**" + spread[at] + " !**"
		}
	}
	columns := fmt.Sprint(r.Columns) + nonzero(r.Nonfinite, fmt.Sprintf(" (**%d NaN/inf**)", r.Nonfinite))
	return slices.Concat([]string{code(clip(w.Label, maxName)), strings.Join(labels, " / "), columns}, spread,
		[]string{fmt.Sprint(below), fmt.Sprint(above), fmt.Sprint(r.Zero)})
}

func markdownFindings(d *document, w wording) {
	d.add("#### " + strings.Join(w.title(), " · "))
	for _, warning := range w.warnings() {
		d.add("> " + warning)
	}
	d.add(strings.Join(w.firstFault(), " "))
	d.add(strings.Join(present(slices.Concat(w.prescales(), w.unseen(), []string{w.control()})...), " "))
	d.add(markdownTable(d, joinLastColumn(w.kinds())))
	if predictions := w.predictions(); predictions != nil {
		d.add(predictionHeading + "\n\n- " + strings.Join(predictions, "\n- "))
	}
	findings, details, rest := w.findings()
	d.add(markdownTable(d, joinLastColumn(findings, details)))
	d.add(rest)
}

func markdownProvenance(d *document, w wording) {
	d.add("**" + code(w.Label) + "**")
	var lines []string
	for _, e := range w.provenance() {
		lines = append(lines, fmt.Sprintf("- %s: %s", e.label, strings.Join(e.phrases, ", ")))
	}
	d.add(append(lines, "- to repeat: "+span(w.repeat()))...)
}

func joinLastColumn(t table, statements [][]statement) table {
	for i, row := range t.rows {
		var parts []string
		for _, s := range statements[i] {
			parts = append(parts, s.String())
		}
		row[len(row)-1] = strings.Join(parts, "; ")
	}
	return t
}

func markdownTable(d *document, t table) string {
	// A pipe ends a cell even inside a code span.
	for _, row := range t.rows {
		for i := range row {
			row[i] = strings.ReplaceAll(row[i], "|", `\|`)
		}
	}
	return d.table(t, tablewriter.WithRenderer(renderer.NewMarkdown()))
}
