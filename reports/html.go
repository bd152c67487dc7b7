package reports

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// heatStretches is the most columns of a heat map: about two pixels each.
const heatStretches = 400

// A webPage is everything that the HTML shows. All that the slider changes is
// worked out here, for each of its stops, so that the page cannot disagree with
// the gate.
type webPage struct {
	Title, Gate, Builds string
	Sections            []section
	Ticks               []label // of the histograms' axis
	Live                live
}

// live is what the page's script reads.
type live struct {
	Start int       `json:"start"`
	Stops []stop    `json:"stops"`
	Runs  []liveRun `json:"runs"`
}

// A stop is one position of the slider.
type stop struct {
	Name    string  `json:"name"`
	Low     float64 `json:"low"`
	High    float64 `json:"high"`
	Edges   string  `json:"edges"`
	Summary string  `json:"summary"`
	// Band is the window's y and height in a plot, and Strip its x and width in a histogram.
	Band  [2]float64 `json:"band"`
	Strip [2]float64 `json:"strip"`
}

type liveRun struct {
	Verdicts []string     `json:"verdicts"` // by stop
	Outside  [][][2]int64 `json:"outside"`  // by stop and input row: below and above
	Heat     heatMap      `json:"heat"`
}

type heatMap struct {
	Layers   []string   `json:"layers"`
	Starts   [][2]int32 `json:"starts"`
	Stride   int64      `json:"stride"`
	Prompts  int        `json:"prompts"`
	Largest  []byte     `json:"largest"` // little-endian float32, which JSON writes in base64
	Smallest []byte     `json:"smallest"`
}

// A section is one run.
type section struct {
	Name, Facts, Verdict string
	Alarms, Notes        []string
	Predictions          []string
	Plot                 *plot
	Inputs, Others       []webRow
	Findings, Sites      render.Table
	Rest                 string
	Provenance           []render.Field
}

// HTML renders a summary as one page that needs no network.
func (s *Summary) HTML() ([]byte, error) {
	page := webPage{
		Title: "Activation ranges of " + words.Count(len(s.runs), "profile"), Builds: s.mixedBuilds(render.Plain),
	}
	if len(s.runs) == 1 {
		page.Title = "Activation ranges of " + render.Plain(s.runs[0].Label)
	}
	if s.Gated {
		verdict, reason := s.gateLine(render.Plain)
		page.Gate = words.Verdict(verdict) + ": " + reason
	}
	distributions, ranges, err := s.distributions()
	if err != nil {
		return nil, err
	}
	// A window that is no prescale of f16 has no stop, and the slider starts at f16.
	a := s.axis()
	span := profile.SpanOf(ranges...)
	start := s.windows[s.main]
	if start.Prescale == 0 || start.DType != "" {
		start = profile.Prescaled(0)
	}
	stops := gate.Exponents(span, &start)
	page.Live.Start = slices.Index(stops, math.Ilogb(start.Prescale))
	page.Ticks = a.histogramTicks()
	for _, exponent := range stops {
		page.Live.Stops = append(page.Live.Stops, a.stop(s, profile.PrescaleCost(exponent, distributions...), span))
	}
	for i, spread := range distributions {
		if err := page.addRun(s.wording(i, render.Plain).exactAt(stops), a, spread, stops); err != nil {
			return nil, err
		}
	}
	return execute("page", page)
}

// exactAt returns a wording whose figures stay on their side of those prescales' edges too.
func (w wording) exactAt(exponents []int) wording {
	run := *w.runSummary
	assessment := *w.Assessment
	ranges := *w.Ranges
	ranges.Windows = slices.Clone(ranges.Windows)
	for _, exponent := range exponents {
		ranges.Windows = append(ranges.Windows, profile.Prescaled(exponent))
	}
	w.runSummary = &run
	run.Assessment = &assessment
	assessment.Ranges = &ranges
	return w
}

func (a axis) stop(s *Summary, c profile.Cost, span profile.Span) stop {
	w := c.Window
	summary := fmt.Sprintf("%s above, %d below", words.Count(c.Above, "input column"), c.Below)
	verdict, _ := gate.Overall(s.assessments(), false)
	switch {
	case verdict == profile.Fail:
		summary += ", but see the failure below"
	case verdict == profile.Unjudged:
		summary += ", of those that were read"
	case c.Above == 0 && c.NMSE > 0:
		summary += ", worst NMSE " + words.Rounded(c.NMSE, 2)
	}
	f := a.frame(0, 0, w)
	return stop{
		Name: w.Name(), Low: w.Low, High: w.High,
		Edges:   fmt.Sprintf("[%s, %s]", edgeFigure(w.Low, span), edgeFigure(w.High, span)),
		Summary: summary, Band: [2]float64{f.BandTop, f.BandHeight}, Strip: a.strip(w),
	}
}

func (page *webPage) addRun(w wording, a axis, spread *profile.Distributions, stops []int) (err error) {
	title := w.title()
	sec := section{
		Name: title[0], Facts: strings.Join(title[1:], " · "), Verdict: w.verdictLine(w.main()),
		Alarms: words.Present(append(w.alarms(), w.othersLine())...),
		Notes:  words.Present(strings.Join(w.prescales(), " ")), Predictions: w.predictions(), Sites: w.siteTable(),
	}
	if sec.Plot, err = w.plot(a); err != nil {
		return err
	}
	var run liveRun
	if run.Heat, err = w.heatMap(); err != nil {
		return err
	}
	for _, exponent := range stops {
		var outside [][2]int64
		for i := range w.inputs() { // which come first among the rows
			below, above := spread.Spreads[i].Outside(exponent)
			outside = append(outside, [2]int64{below, above})
		}
		judgement := w.JudgeAtPrescale(w.Judgements[0], profile.PrescaleCost(exponent, spread))
		run.Verdicts = append(run.Verdicts, w.verdictLine(judgement))
		run.Outside = append(run.Outside, outside)
	}
	for i, r := range w.Rows {
		if row := w.webRow(a, r, &spread.Spreads[i]); r.Kind == profile.Input {
			sec.Inputs = append(sec.Inputs, row)
		} else {
			sec.Others = append(sec.Others, row)
		}
	}
	sec.Findings, sec.Rest = w.findings()
	sec.Provenance = append(w.provenance(), render.Field{Label: "to repeat", Phrases: []string{w.repeat()}})
	page.Sections = append(page.Sections, sec)
	page.Live.Runs = append(page.Live.Runs, run)
	return nil
}

func (w wording) heatMap() (m heatMap, err error) {
	var heat *profile.Heat
	if err := w.reopen(func(ctx context.Context, p *profile.Profile) (err error) {
		heat, err = p.Heat(ctx, w.Ranges, heatStretches)
		return err
	}); err != nil {
		return m, err
	}
	m = heatMap{Layers: []string{}, Starts: [][2]int32{}, Stride: heat.Stride, Prompts: len(w.facts().Prompts)}
	for _, l := range heat.Layers {
		m.Layers = append(m.Layers, layerName(l))
	}
	for _, t := range heat.Starts {
		m.Starts = append(m.Starts, [2]int32{t.Prompt, t.Position})
	}
	if m.Largest, err = binary.Append([]byte{}, binary.LittleEndian, heat.Largest); err == nil {
		m.Smallest, err = binary.Append([]byte{}, binary.LittleEndian, heat.Smallest)
	}
	return m, err
}
