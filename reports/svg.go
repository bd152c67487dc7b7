package reports

import (
	"bytes"
	"embed"
	"html/template"
	"strings"
	"sync"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
)

//go:embed assets
var assets embed.FS

// templates are parsed on first use, which spares the other formats the time.
// html/template escapes every name for the place where it stands.
var templates = sync.OnceValue(func() *template.Template {
	asset := func(name string) (string, error) {
		text, err := assets.ReadFile("assets/" + name)
		return strings.TrimSpace(string(text)), err
	}
	return template.Must(template.New("").Funcs(template.FuncMap{
		"pageStyle": func() template.CSS { return template.CSS(strings.TrimSpace(render.CSS)) },
		"style": func(name string) (template.CSS, error) {
			text, err := asset(name)
			return template.CSS(text), err
		},
		"script": func(name string) (template.JS, error) {
			text, err := asset(name)
			return template.JS(text), err
		},
	}).ParseFS(assets, "assets/*.tmpl"))
})

func execute(name string, data any) ([]byte, error) {
	var b bytes.Buffer
	err := templates().ExecuteTemplate(&b, name, data)
	return append(bytes.TrimSpace(b.Bytes()), '\n'), err
}

// Sizes of a picture's text.
const (
	lineHeight   = 19  // pixels
	captionWidth = 130 // characters that fit plotWidth at 13 pixels
	titleWidth   = 105 // and at 15 in bold
	margin       = 14  // pixels
)

// A picture is the plots of all runs, one under another, each with its caption.
type picture struct {
	Width, Height int
	Label         string
	Lines         []captionLine
	Plots         []placedPlot
	LegendY       int
}

type captionLine struct {
	Y           int
	Class, Text string
}

type placedPlot struct {
	Y, PeaksLeft float64
	Plot         plot
	Peaks        peaks
}

// SVG renders the range of each layer's inputs, on a log axis, over the window.
func (s *Summary) SVG() ([]byte, error) {
	p := &picture{Width: plotWidth, Height: margin, Label: "The range of activations by layer"}
	if s.Gated {
		verdict, reason := s.gateLine(render.Plain)
		p.caption("title", titleWidth, words.Verdict(verdict)+": "+reason)
	}
	p.caption("warning", captionWidth, s.mixedBuilds(render.Plain))
	axis := s.axis()
	for i := range s.runs {
		w := s.wording(i, render.Plain)
		inputs, err := w.inputsView()
		if err != nil {
			return nil, err
		}
		if len(p.Lines) > 0 {
			p.Height += margin
		}
		p.caption("title", titleWidth, strings.Join(w.title(), " · "))
		p.caption("warning", captionWidth, w.alarms()...)
		for _, j := range w.Judgements {
			p.caption("", captionWidth, w.verdictLine(j))
		}
		p.caption("", captionWidth, w.othersLine())
		peaks := w.peaks(axis)
		p.Plots = append(p.Plots, placedPlot{
			Y: float64(p.Height + margin), PeaksLeft: plotWidth - margin - peaks.Width,
			Plot: w.plot(axis, inputs, peaks), Peaks: peaks,
		})
		p.Height = p.Height + margin + plotHeight
	}
	p.LegendY = p.Height
	p.Height += legendHeight
	return execute("picture", p)
}

func (p *picture) caption(class string, width int, sentences ...string) {
	for _, sentence := range words.Present(sentences...) {
		for line := range strings.SplitSeq(words.Wrap(sentence, width), "\n") {
			p.Height += lineHeight
			p.Lines = append(p.Lines, captionLine{p.Height, class, words.Clip(line, width)})
		}
	}
}
