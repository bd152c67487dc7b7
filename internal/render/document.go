package render

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render/words"
)

// A Document is a report's blocks, in order. Their text is already in the format's Style.
// A block with nothing in it is left out, so a report reads as the list of what it may show.
type Document struct {
	Style
	// Title names the document, in a format that has a place for that.
	Title  string
	blocks []block
}

// A Style is what a report must know of a format to write a sentence in it.
type Style struct {
	// Quote must be given all text from a model, a prompt or a file's name.
	Quote    words.Quote
	emphasis string // stands on each side of strong text
	allRows  bool   // no table is cut short
	draws    bool   // it shows plots
}

// Strong marks text as important.
func (s Style) Strong(text string) string { return s.emphasis + text + s.emphasis }

// The blocks. A format has a case for each.
type (
	block     any
	heading   []string // phrases
	paragraph []string // sentences
	note      []string // sentences
	warning   string
	list      []string
	fields    []Field
	steps     []Step
	rule      struct{}
	foldStart string // what the fold says while it is closed
	foldEnd   struct{}
)

type code struct{ language, text string }

// A Field is one labelled line, such as of provenance.
type Field struct {
	Label   string
	Phrases words.Phrases
}

// A Step is something that a reader can do.
type Step struct {
	Label string
	// Command is what to paste, if anything. It must be printable. It is not quoted, and no format
	// breaks its line.
	Command string
	Text    string
}

func (f fields) asList() (items list) {
	for _, field := range f {
		items = append(items, field.Label+": "+field.Phrases.String())
	}
	return items
}

func (d *Document) addIf(hasContent bool, b block) {
	if hasContent {
		d.blocks = append(d.blocks, b)
	}
}

// Heading starts a section, with phrases that are set apart by dots.
func (d *Document) Heading(phrases ...string) { d.addIf(len(phrases) > 0, heading(phrases)) }

// Paragraph adds the sentences that are not empty.
func (d *Document) Paragraph(sentences ...string) {
	sentences = words.Present(sentences...)
	d.addIf(len(sentences) > 0, paragraph(sentences))
}

// Note adds a paragraph that belongs to the block before it.
func (d *Document) Note(sentences ...string) {
	sentences = words.Present(sentences...)
	d.addIf(len(sentences) > 0, note(sentences))
}

// Warning adds what a reader must not miss.
func (d *Document) Warning(text string) { d.addIf(text != "", warning(text)) }

// List adds the items that are not empty.
func (d *Document) List(items ...string) {
	items = words.Present(items...)
	d.addIf(len(items) > 0, list(items))
}

// Fields adds the fields that have a phrase.
func (d *Document) Fields(all ...Field) {
	all = slices.DeleteFunc(slices.Clone(all), func(f Field) bool { return len(f.Phrases) == 0 })
	d.addIf(len(all) > 0, fields(all))
}

// Steps adds things that a reader can do.
func (d *Document) Steps(all ...Step) { d.addIf(len(all) > 0, steps(all)) }

// Code adds lines of a program, which no format wraps. They must be printable, and none may
// start with a backtick.
func (d *Document) Code(language string, lines ...string) {
	d.addIf(len(lines) > 0, code{language, strings.Join(lines, "\n")})
}

// Table adds a table whole.
func (d *Document) Table(t Table) { d.addIf(len(t.Rows) > 0, t) }

// LongTable adds a table, cut to limit rows where it gets pasted, and says what that left out.
func (d *Document) LongTable(t Table, limit int) {
	if d.allRows || len(t.Rows) <= limit {
		d.Table(t)
		return
	}
	left := len(t.Rows) - limit
	t.Rows = t.Rows[:limit]
	d.Table(t)
	d.Paragraph(AndMore(left))
}

// AndMore says how many rows a table left out, or is empty.
func AndMore(left int) string {
	return words.If(left > 0, fmt.Sprintf("And %d more; --format json lists them all.", left))
}

// Rule adds a line between two sections.
func (d *Document) Rule() { d.blocks = append(d.blocks, rule{}) }

// Fold hides what fill adds behind a summary, in a format that can.
func (d *Document) Fold(summary string, fill func()) {
	d.blocks = append(d.blocks, foldStart(summary))
	fill()
	d.blocks = append(d.blocks, foldEnd{})
}
