package reports

import (
	"fmt"
	"strings"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/renderer"
)

// Markdown renders a summary as a comment for GitHub.
func Markdown(s *Summary) ([]byte, error) {
	var d document
	if s.Gated {
		word, reason := s.gateLine(code)
		d.add(fmt.Sprintf("**%s**: %s", word, reason))
	}
	for i := range s.Runs {
		markdownRun(&d, s.wording(i, code))
	}
	return d.bytes()
}

func markdownRun(d *document, w wording) {
	d.add("### " + strings.Join(w.title(), " · "))
	for _, warning := range w.warnings() {
		d.add("> " + warning)
	}
	d.add(markdownTable(d, w.inputTable(
		func(roles []string) string { return strings.Join(roles, " / ") },
		func(figure string, fails bool) string {
			if fails {
				return "**" + figure + " !**"
			}
			return figure
		})))

	var verdicts []string
	for _, j := range w.Judgements {
		word, statements := w.verdict(j)
		line := fmt.Sprintf("- %s %s **%s**", j.Window.Name(), edges(j), word)
		for _, s := range statements {
			line += ". " + s.String()
		}
		verdicts = append(verdicts, line+".")
	}
	d.add(verdicts...)
	d.add(strings.Join(w.prescales(), " "))

	findings, details, rest := w.findings()
	for i, row := range findings.rows {
		row[len(row)-1] = details[i][0].String()
	}
	d.add(markdownTable(d, findings))
	d.add(rest)

	var provenance []string
	for _, e := range w.provenance() {
		provenance = append(provenance, fmt.Sprintf("- %s: %s", e.label, strings.Join(e.phrases, ", ")))
	}
	d.add("<details><summary>Coverage and provenance</summary>")
	d.add(provenance...)
	d.add("</details>")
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
