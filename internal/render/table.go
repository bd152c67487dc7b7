package render

import (
	"slices"
	"strings"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/tw"

	"github.com/rangeprof/rangeprof/internal/render/words"
)

// A Table is rows of cells. The zero Table has no header.
type Table struct {
	Header []string
	Right  []bool // for each column of the header, whether it has figures
	Rows   [][]string
	// details has each row's last cell, if AddDetailed made the rows.
	details [][]words.Phrases
}

// NewTable takes a header in which a leading > marks a column of figures.
func NewTable(header ...string) (t Table) {
	for _, name := range header {
		name, right := strings.CutPrefix(name, ">")
		t.AddColumn(name, right)
	}
	return t
}

// AddColumn adds to the header, with the name just as it is.
func (t *Table) AddColumn(name string, right bool) {
	t.Header = append(t.Header, name)
	t.Right = append(t.Right, right)
}

// Add adds a row.
func (t *Table) Add(cells ...string) { t.Rows = append(t.Rows, cells) }

// AddDetailed adds a row whose last cell is made of details, which a format can
// break into lines. It is for all of a table's rows, or for none.
func (t *Table) AddDetailed(cells []string, details ...words.Phrases) {
	var parts []string
	for _, phrases := range details {
		parts = append(parts, phrases.String())
	}
	t.Add(append(cells, strings.Join(parts, "; "))...)
	t.details = append(t.details, details)
}

// withCells returns a copy of t in which edit has changed each row.
func (t Table) withCells(edit func(row int, cells []string)) Table {
	t.Rows = slices.Clone(t.Rows)
	for i := range t.Rows {
		t.Rows[i] = slices.Clone(t.Rows[i])
		edit(i, t.Rows[i])
	}
	return t
}

// align lays t out with its cells exactly as they are, and no line ending in a space.
func (t Table) align(options ...tablewriter.Option) (string, error) {
	alignment := slices.Repeat(tw.Alignment{tw.AlignLeft}, len(t.Rows[0]))
	for i, right := range t.Right {
		if right {
			alignment[i] = tw.AlignRight
		}
	}
	var b strings.Builder
	w := tablewriter.NewTable(&b, append(options,
		tablewriter.WithHeaderAutoFormat(tw.Off), tablewriter.WithTrimSpace(tw.Off), tablewriter.WithEastAsian(tw.Off),
		tablewriter.WithHeaderAutoWrap(tw.WrapNone), tablewriter.WithRowAutoWrap(tw.WrapNone),
		tablewriter.WithAlignment(alignment))...)
	if t.Header != nil {
		w.Header(t.Header)
	}
	if err := w.Bulk(t.Rows); err != nil {
		return "", err
	}
	err := w.Render()
	var lines []string
	for line := range strings.Lines(b.String()) {
		lines = append(lines, strings.TrimRight(line, " \n"))
	}
	return strings.Join(lines, "\n"), err
}
