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
	return fromDocument(Style{Quote: Plain, allRows: true}, writeHTML)(r)
}

func writeHTML(d *Document) ([]byte, error) {
	page := struct {
		Title  string
		CSS    template.CSS
		Blocks []template.HTML
	}{Title: cmp.Or(d.Title, "rangeprof"), CSS: template.CSS(CSS)}
	for _, b := range d.blocks {
		element, err := htmlBlock(b)
		if err != nil {
			return nil, err
		}
		page.Blocks = append(page.Blocks, element)
	}
	text, err := execute("page", page)
	return []byte(text + "\n"), err
}

func htmlBlock(b block) (template.HTML, error) {
	switch b := b.(type) {
	case heading:
		return execute("heading", strings.Join(b, " · "))
	case paragraph:
		return execute("paragraph", strings.Join(b, " "))
	case note:
		return execute("paragraph", strings.Join(b, " "))
	case warning:
		return execute("warning", string(b))
	case list:
		return execute("list", b)
	case fields:
		return execute("list", b.asList())
	case steps:
		return execute("steps", b)
	case Table:
		return b.HTML()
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
