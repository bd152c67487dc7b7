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
	if len(s.runs) > 1 {
		p.caption("title", titleWidth, s.tally(render.Style{}))
	}
	axis := s.axis()
	for _, i := range s.worstFirst() {
		w := s.wording(i, render.Plain)
		inputs, err := w.inputsView()
		if err != nil {
			return nil, err
		}
		if len(p.Lines) > 0 {
			p.Height += margin
		}
		p.caption("title", titleWidth, strings.Join(w.title(), " · "))
		p.verdict(w)
		for _, j := range w.Judgements {
			p.caption("", captionWidth, w.verdictLine(j))
		}
		peaks := w.peaks(axis)
		p.Plots = append(p.Plots, placedPlot{
			Y: float64(p.Height + margin), PeaksLeft: plotWidth - margin - peaks.Width,
			Plot: w.plot(axis, inputs, peaks), Peaks: peaks,
		})
		p.Height = p.Height + margin + plotHeight
	}
	p.LegendY = p.Height
	p.Height += legendHeight - margin/2
	p.caption("warning", captionWidth, s.mixedBuilds(render.Plain))
	p.caption("title", titleWidth, s.gateSentence())
	p.Height += margin / 2
	return execute("picture", p)
}

// verdict only points to the remedies, since their commands cannot be pasted from a picture.
func (p *picture) verdict(w wording) {
	const mostSentences = 8
	sentences := w.verdictSentences()
	class := "warning"
	if w.status() == statusFits {
		class = "note"
	}
	p.caption(class, titleWidth, sentences[0])
	p.caption("", captionWidth, atMost(mostSentences, sentences[1:])...)
	p.caption("warning", captionWidth, w.zeroWeights(), w.flushed())
	p.caption("", captionWidth, words.If(w.OnModel.Remedies != nil, "rangeprof report gives the remedies."))
}

// gateSentence is the gate's answer, or empty if there is no gate.
func (s *Summary) gateSentence() string {
	verdict, reason := s.gateLine(render.Plain)
	return words.If(s.Gated, words.Verdict(verdict)+": "+reason)
}

func (p *picture) caption(class string, width int, sentences ...string) {
	for _, sentence := range words.Present(sentences...) {
		for line := range strings.SplitSeq(words.Wrap(sentence, width), "\n") {
			p.Height += lineHeight
			p.Lines = append(p.Lines, captionLine{p.Height, class, words.Clip(line, width)})
		}
	}
}
