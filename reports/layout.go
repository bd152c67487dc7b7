package reports

import (
	"fmt"
	"strings"
)

// A layout sets the sentences and tables of an answer as text or as Markdown.
type layout struct {
	document
	quote    style
	markdown bool
}

// An answer is what a command says that is no report: advice, or a diff.
type answer interface {
	lay(*layout)
	json() any
}

// AnswerFormats lists the formats of advice and diffs. The first is the default.
var AnswerFormats = []string{"text", "md", "json"}

func renderAnswer(a answer, format string) ([]byte, error) {
	switch format {
	case "json":
		return encodeJSON(a.json())
	case "text", "md":
		l := &layout{quote: plain, markdown: format == "md"}
		if l.markdown {
			l.quote = code
		}
		a.lay(l)
		return l.bytes()
	}
	return nil, fmt.Errorf("the formats are %s", strings.Join(AnswerFormats, ", "))
}

// say adds a paragraph.
func (l *layout) say(sentences ...string) {
	if sentences = present(sentences...); l.markdown {
		l.add(strings.Join(sentences, " "))
	} else {
		l.add(wrap(sentences...))
	}
}

// show adds a table, cut to its first limit rows, and says what that left out.
func (l *layout) show(t table, limit int) {
	left := max(0, len(t.rows)-limit)
	if t.rows = t.rows[:len(t.rows)-left]; l.markdown {
		l.add(markdownTable(&l.document, t))
	} else {
		l.add(textTable(&l.document, t))
	}
	l.say(andMore(left))
}

// andMore says how many rows a table left out, or is empty.
func andMore(left int) string {
	return nonzero(left, fmt.Sprintf("And %d more; --format json lists them all.", left))
}

func (l *layout) strong(text string) string {
	if l.markdown {
		return "**" + text + "**"
	}
	return text
}

// newTable takes a header in which a leading > marks a column of figures.
func newTable(header ...string) (t table) {
	for _, name := range header {
		name, figure := strings.CutPrefix(name, ">")
		t.header, t.figures = append(t.header, name), append(t.figures, figure)
	}
	return t
}

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }
