package reports

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/renderer"
	"github.com/olekukonko/tablewriter/tw"

	"github.com/rangeprof/rangeprof/profile"
)

// Widths in characters.
const (
	textWidth  = 100
	rolesWidth = 28 // "ffn_gate_exps / ffn_up_exps" fits
	gutter     = "  "
)

// screenRows is how many of the input table's rows leave room, in 24 lines, for
// the title and the windows.
const screenRows = 12

// Text renders a summary for a terminal.
func Text(s *Summary) ([]byte, error) {
	var d document
	for i := range s.Runs {
		if i > 0 {
			d.add(strings.Repeat("-", textWidth))
		}
		textRun(&d, s.wording(i, plain))
	}
	d.add(wrap(s.mixedBuilds(plain)))
	if s.Gated {
		word, reason := s.gateLine(plain)
		d.add(wrap(word + ": " + reason))
	}
	return d.bytes()
}

func textRun(d *document, w wording) {
	d.add(fill(w.title(), " ·", textWidth), wrap(w.warnings()...))
	d.add(wrap(w.firstFault()...))
	inputs := textRanges(d, w, profile.Input)
	// The answer comes first too if the table would push it off the first screen,
	// or if the inputs alone would give a wrong one.
	if others := w.othersLine(); strings.Count(inputs, "\n") > screenRows || others != "" && w.main().Verdict == profile.Pass {
		d.add(wrap(present(w.verdictLine(w.main()), others)...))
	}
	d.add(inputs)
	d.add(textTable(d, textVerdicts(w)), wrap(append(w.prescales(), w.unseen()...)...))
	d.add(textTable(d, fillLastColumn(w.kinds())))
	if predictions := w.predictions(); predictions != nil {
		d.add(predictionHeading, wrap(predictions...))
	}
	d.add(wrap(w.control()))
	for _, kind := range profile.Kinds[1:] {
		d.add(textRanges(d, w, kind))
	}

	findings, details, rest := w.findings()
	d.add(textTable(d, fillLastColumn(findings, details)), rest)

	var provenance table
	var entries [][]statement
	for _, e := range w.provenance() {
		provenance.rows, entries = append(provenance.rows, []string{e.label, ""}), append(entries, []statement{e.phrases})
	}
	d.add(textTable(d, fillLastColumn(provenance, entries)))
}

func textRanges(d *document, w wording, kind profile.Kind) string {
	text := textRangesWithin(d, w, kind, rolesWidth)
	if over := strings.Index(text, "\n") - textWidth; over > 0 { // the header is ASCII, and about the longest line
		return textRangesWithin(d, w, kind, rolesWidth-over-len(gutter))
	}
	return text
}

func textRangesWithin(d *document, w wording, kind profile.Kind, labelWidth int) string {
	return textTable(d, w.rangeTable(kind,
		func(roles []string) string { return fill(roles, " /", labelWidth) },
		func(figure string, fails bool) string {
			if fails {
				return figure + " !"
			}
			return figure + "  "
		}))
}

func textVerdicts(w wording) (t table) {
	var backing [][]statement
	for _, j := range w.Judgements {
		word, statements := w.verdict(j)
		t.rows, backing = append(t.rows, []string{j.Window.Name(), edges(j), word, ""}), append(backing, statements)
	}
	return fillLastColumn(t, backing)
}

// fillLastColumn puts each row's statements in the width that the other columns leave.
func fillLastColumn(t table, statements [][]statement) table {
	if len(t.rows) == 0 {
		return t
	}
	last, width := len(t.rows[0])-1, textWidth
	for i := range last {
		widest := 0
		for _, row := range append([][]string{t.header}, t.rows...) {
			if row != nil {
				widest = max(widest, utf8.RuneCountInString(row[i]))
			}
		}
		width -= widest + len(gutter)
	}
	for i, row := range t.rows {
		var lines []string
		for _, s := range statements[i] {
			lines = append(lines, fill(s, ",", width))
		}
		row[last] = strings.Join(lines, "\n")
	}
	return t
}

func textTable(d *document, t table) string {
	return d.table(t,
		tablewriter.WithRenderer(renderer.NewBlueprint(tw.Rendition{
			Borders:  tw.BorderNone,
			Settings: tw.Settings{Separators: tw.SeparatorsNone, Lines: tw.LinesNone},
		})),
		tablewriter.WithPadding(tw.Padding{Right: gutter, Overwrite: true}))
}

// fill joins phrases with a separator and a space, and starts a new line
// before one that would not fit. A phrase stays whole, since the spaces in a
// token's text matter.
func fill(phrases []string, separator string, width int) string {
	var b strings.Builder
	used := 0
	for i, phrase := range phrases {
		if i < len(phrases)-1 {
			phrase += separator
		}
		length := utf8.RuneCountInString(phrase)
		switch {
		case i == 0:
		case used+1+length > width:
			b.WriteByte('\n')
			used = 0
		default:
			b.WriteByte(' ')
			used++
		}
		b.WriteString(phrase)
		used += length
	}
	return b.String()
}

// wordPattern takes a quoted token as part of one word.
var wordPattern = regexp.MustCompile(`("(\\.|[^"\\]){0,100}"|\S)+`)

// wrap starts each sentence on a line of its own.
func wrap(sentences ...string) string {
	lines := make([]string, len(sentences))
	for i, s := range sentences {
		lines[i] = Wrap(s, textWidth)
	}
	return strings.Join(lines, "\n")
}

// Wrap breaks text between words, into lines of at most width characters.
func Wrap(text string, width int) string { return fill(wordPattern.FindAllString(text, -1), "", width) }
