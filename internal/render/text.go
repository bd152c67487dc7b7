package render

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/renderer"
	"github.com/olekukonko/tablewriter/tw"

	"github.com/rangeprof/rangeprof/internal/render/words"
)

// TextWidth is how many characters a line for a terminal should have at most.
const TextWidth = 100

// Gutter stands between the columns of a table.
const Gutter = "  "

func writeText(d *Document) ([]byte, error) {
	return joinBlocks(d, textBlock, func(b block) bool { _, isNote := b.(note); return isNote })
}

// joinBlocks writes each block, with a blank line before it unless it is attached to the last.
func joinBlocks(d *Document, write func(block) (string, error), attached func(block) bool) ([]byte, error) {
	var out []byte
	for _, b := range d.blocks {
		text, err := write(b)
		if err != nil {
			return nil, err
		}
		if text == "" {
			continue
		}
		if len(out) > 0 && !attached(b) {
			out = append(out, '\n')
		}
		out = append(out, text+"\n"...)
	}
	return escapeWorkflowCommands(out), nil
}

func textBlock(b block) (string, error) {
	switch b := b.(type) {
	case heading:
		return words.Fill(b, " ·", TextWidth), nil
	case paragraph:
		return wrap(b...), nil
	case note:
		return wrap(b...), nil
	case warning:
		return wrap(string(b)), nil
	case list:
		return b.dashed(), nil
	case fields:
		var t Table
		for _, f := range b {
			t.AddDetailed([]string{f.Label}, f.Phrases)
		}
		return t.text()
	case steps:
		return b.text(), nil
	case code:
		return b.text, nil
	case Table:
		return b.text()
	case rule:
		return strings.Repeat("-", TextWidth), nil
	}
	return "", nil // a terminal has no folds
}

func (l list) dashed() string { return "- " + strings.Join(l, "\n- ") }

func (all steps) text() string {
	indent := 0
	for _, s := range all {
		indent = max(indent, len(s.Label)+len(Gutter))
	}
	var lines []string
	for _, s := range all {
		label := s.Label
		text := strings.Split(words.Wrap(s.Text, TextWidth-indent), "\n")
		for _, line := range words.Present(append([]string{s.Command}, text...)...) {
			lines = append(lines, fmt.Sprintf("%-*s%s", indent, label, line))
			label = ""
		}
	}
	return strings.Join(lines, "\n")
}

// wrap starts each sentence on a line of its own.
func wrap(sentences ...string) string {
	var lines []string
	for _, s := range sentences {
		lines = append(lines, words.Wrap(s, TextWidth))
	}
	return strings.Join(lines, "\n")
}

func (t Table) text() (string, error) {
	if t.details != nil {
		width := TextWidth - t.lastColumnStart()
		t = t.withCells(func(row int, cells []string) {
			var lines []string
			for _, phrases := range t.details[row] {
				lines = append(lines, words.Fill(phrases, ",", width))
			}
			cells[len(cells)-1] = strings.Join(lines, "\n")
		})
	}
	return t.align(
		tablewriter.WithRenderer(renderer.NewBlueprint(tw.Rendition{
			Borders:  tw.BorderNone,
			Settings: tw.Settings{Separators: tw.SeparatorsNone, Lines: tw.LinesNone},
		})),
		tablewriter.WithPadding(tw.Padding{Right: Gutter, Overwrite: true}))
}

// lastColumnStart returns how many characters the other columns take in text.
func (t Table) lastColumnStart() (start int) {
	rows := t.Rows
	if t.Header != nil {
		rows = append([][]string{t.Header}, rows...)
	}
	for column := range len(rows[0]) - 1 {
		widest := 0
		for _, row := range rows {
			for line := range strings.SplitSeq(row[column], "\n") {
				widest = max(widest, utf8.RuneCountInString(line))
			}
		}
		start += widest + len(Gutter)
	}
	return start
}

// HeaderWidth returns how many characters the header's line has in text.
func (t Table) HeaderWidth() int { return t.lastColumnStart() + len(t.Header[len(t.Header)-1]) }

// Height returns how many lines the rows take in text, if only their first cells have line breaks.
func (t Table) Height() (lines int) {
	for _, row := range t.Rows {
		lines += 1 + strings.Count(row[0], "\n")
	}
	return lines
}
