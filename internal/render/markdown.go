package render

import (
	"strings"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/renderer"

	"github.com/rangeprof/rangeprof/internal/render/words"
)

var markdownStyle = Style{Quote: Code, emphasis: "**"}

// markdownOf lets a report lay itself out, if it must do so to fit a comment on GitHub.
func markdownOf(r Report) ([]byte, error) {
	if own, ok := r.(interface{ Markdown() ([]byte, error) }); ok {
		return own.Markdown()
	}
	return Markdown(r.Fill)
}

// Markdown returns the document that fill makes, as GitHub's Markdown.
func Markdown(fill func(*Document)) ([]byte, error) {
	d := &Document{Style: markdownStyle}
	fill(d)
	return joinBlocks(d, markdownBlock, func(block) bool { return false })
}

func markdownBlock(b block) (string, error) {
	switch b := b.(type) {
	case heading:
		return "#### " + strings.Join(b, " · "), nil
	case paragraph:
		return strings.Join(b, " "), nil
	case note:
		return strings.Join(b, " "), nil
	case warning:
		return "> " + string(b), nil
	case list:
		return b.dashed(), nil
	case fields:
		return b.asList().dashed(), nil
	case steps:
		var items list
		for _, s := range b {
			items = append(items, s.Label+": "+strings.Join(words.Present(CodeSpan(s.Command), s.Text), " "))
		}
		return items.dashed(), nil
	case code:
		return "```" + b.language + "\n" + b.text + "\n```", nil
	case Table:
		return b.withCells(escapePipes).align(tablewriter.WithRenderer(renderer.NewMarkdown()))
	case foldStart:
		return "<details><summary>" + string(b) + "</summary>", nil
	case foldEnd:
		return "</details>", nil
	}
	return "---", nil
}

// escapePipes is needed because a pipe ends a cell even inside a code span.
func escapePipes(_ int, cells []string) {
	for i, cell := range cells {
		cells[i] = strings.ReplaceAll(cell, "|", `\|`)
	}
}
