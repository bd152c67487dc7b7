package render

import (
	"bytes"
	"cmp"
	_ "embed" // for the page and its style
	"html/template"
	"strings"
	"sync"
)

//go:embed page.tmpl
var pageTemplate string

// CSS is the style of every page.
//
//go:embed page.css
var CSS string

// HTMLStyle is the Style of a document that becomes HTML.
var HTMLStyle = Style{Quote: Plain, allRows: true, draws: true}

// templates are parsed on first use, which spares the other formats the time.
// html/template escapes every text for the place where it stands.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Parse(pageTemplate))
})

// htmlOf lets a report make its own page, if that does more than a document can.
func htmlOf(r Report) ([]byte, error) {
	if own, ok := r.(interface{ HTML() ([]byte, error) }); ok {
		return own.HTML()
	}
	return fromDocument(HTMLStyle, writeHTML)(r)
}

func writeHTML(d *Document) ([]byte, error) {
	text, err := execute("page", struct {
		Title    string
		CSS      template.CSS
		Document *Document
	}{cmp.Or(d.Title, "rangeprof"), template.CSS(CSS), d})
	return []byte(text + "\n"), err
}

// HTML returns the blocks of a document that has [HTMLStyle], as elements of a page.
func (d *Document) HTML() (template.HTML, error) {
	var elements []string
	for _, b := range d.blocks {
		element, err := htmlBlock(b)
		if err != nil {
			return "", err
		}
		elements = append(elements, string(element))
	}
	return template.HTML(strings.Join(elements, "\n")), nil
}

func htmlBlock(b block) (template.HTML, error) {
	switch b := b.(type) {
	case heading:
		return execute("heading", strings.Join(b, " · "))
	case paragraph, note:
		return execute("paragraph", b)
	case warning:
		return execute("warning", string(b))
	case list:
		return execute("list", b)
	case fields:
		return execute("list", b.asList())
	case steps:
		return execute("steps", b)
	case code:
		return execute("code", b.text)
	case Table:
		return b.HTML()
	case Plot:
		return b.html()
	case foldStart:
		return execute("fold", string(b))
	case foldEnd:
		return "</details>", nil
	}
	return "<hr>", nil
}

// HTML returns t as an element of a page.
func (t Table) HTML() (template.HTML, error) { return execute("table", t) }

func execute(name string, data any) (template.HTML, error) {
	var b bytes.Buffer
	err := templates().ExecuteTemplate(&b, name, data)
	return template.HTML(b.String()), err
}
