package reports

import (
	"regexp"
	"slices"
	"strings"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/tw"
)

// A table has a header, if any, and says which of its columns are figures.
type table struct {
	header  []string
	figures []bool
	rows    [][]string
}

// render lays t out with its cells exactly as they are, figures to the right.
func (t table) render(options ...tablewriter.Option) (string, error) {
	alignment := slices.Repeat(tw.Alignment{tw.AlignLeft}, len(t.rows[0]))
	for i, figure := range t.figures {
		if figure {
			alignment[i] = tw.AlignRight
		}
	}
	var b strings.Builder
	w := tablewriter.NewTable(&b, append(options,
		tablewriter.WithHeaderAutoFormat(tw.Off), tablewriter.WithTrimSpace(tw.Off), tablewriter.WithEastAsian(tw.Off),
		tablewriter.WithHeaderAutoWrap(tw.WrapNone), tablewriter.WithRowAutoWrap(tw.WrapNone),
		tablewriter.WithAlignment(alignment))...)
	if t.header != nil {
		w.Header(t.header)
	}
	if err := w.Bulk(t.rows); err != nil {
		return "", err
	}
	err := w.Render()
	return b.String(), err
}

// A document is paragraphs with blank lines between them. It keeps the first
// error, so that a format reads as the list of what it shows.
type document struct {
	paragraphs []string
	err        error
}

// add adds a paragraph of the given lines, if there are any.
func (d *document) add(lines ...string) {
	if lines = present(lines...); len(lines) > 0 {
		d.paragraphs = append(d.paragraphs, strings.Join(lines, "\n"))
	}
}

// table returns t laid out, or "" if it has no rows.
func (d *document) table(t table, options ...tablewriter.Option) string {
	if len(t.rows) == 0 || d.err != nil {
		return ""
	}
	var text string
	text, d.err = t.render(options...)
	var lines []string
	for line := range strings.Lines(text) {
		lines = append(lines, strings.TrimRight(line, " \n"))
	}
	return strings.Join(lines, "\n")
}

func (d *document) bytes() ([]byte, error) {
	return workflowCommand.ReplaceAll([]byte(strings.Join(d.paragraphs, "\n\n")+"\n"), []byte(`$1\x3a:`)), d.err
}

// workflowCommand matches the start of a line that GitHub's runner would obey.
var workflowCommand = regexp.MustCompile(`(?m)^(\pZ*)::`)
