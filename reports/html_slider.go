package reports

import (
	"fmt"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// live is what the page's script reads. All that the slider changes is worked out
// here, for each of its stops, so that the page cannot disagree with the gate.
type live struct {
	Start int       `json:"start"`
	Stops []stop    `json:"stops"`
	Runs  []liveRun `json:"runs"`
}

// A stop is one position of the slider.
type stop struct {
	heatWindow
	Edges   string `json:"edges"`
	Summary string `json:"summary"`
	// Band is the window's y and height in a plot, and Strip its x and width in a histogram.
	Band  [2]float64 `json:"band"`
	Strip [2]float64 `json:"strip"`

	window profile.Window
}

type liveRun struct {
	Verdicts []string     `json:"verdicts"` // by stop
	Outside  [][][2]int64 `json:"outside"`  // by stop and input row: below and above
	Heat     heatMap      `json:"heat"`
}

func isPrescaledF16(w profile.Window) bool { return w.Prescale != 0 && w.DType == "" }

// newLive gives the slider a stop for each prescale, and starts it at the report's window.
// If that is no prescale of f16, it is the first stop.
func (s *Summary) newLive(a axis, distributions []*profile.Distributions, span profile.Span) (l live) {
	own := s.windows[s.main]
	chosen := &own
	if !isPrescaledF16(own) {
		chosen = nil
		cost := profile.Cost{Window: own}
		for i := range s.runs {
			cost.Below += s.runs[i].Judgements[s.main].Below
			cost.Above += s.runs[i].Judgements[s.main].Above
		}
		l.Stops = append(l.Stops, s.stop(a, cost, span))
	}
	var sums profile.Span
	for i := range s.runs {
		sums = sums.Join(profile.Span{Largest: gate.FitOf(gate.Backends, s.runs[i].Ranges).Sum})
	}
	for _, exponent := range gate.Exponents(span.Join(sums), chosen) {
		at := s.stop(a, profile.PrescaleCost(exponent, distributions...), span)
		if room, _ := sums.Room(at.window); room < 1 {
			at.Summary = "a block sum or result overflows; " + at.Summary
		}
		l.Stops = append(l.Stops, at)
	}
	l.Start = slices.IndexFunc(l.Stops, func(at stop) bool { return at.window == own })
	return l
}

func (s *Summary) stop(a axis, c profile.Cost, span profile.Span) stop {
	w := c.Window
	summary := fmt.Sprintf("%s above, %d below", words.Count(c.Above, "input column"), c.Below)
	verdict, _ := gate.Overall(s.assessments(), false)
	switch {
	case verdict == profile.Fail:
		summary += ", but see the verdict"
	case verdict == profile.Unjudged:
		summary += ", of those that were read"
	case c.Above == 0 && c.NMSE > 0:
		summary += ", worst NMSE " + words.Rounded(c.NMSE, 2)
	}
	f := a.frame(0, w)
	return stop{
		heatWindow: newHeatWindow(w), window: w,
		Edges:   fmt.Sprintf("[%s, %s]", edgeFigure(w.Low, span), edgeFigure(w.High, span)),
		Summary: summary, Band: [2]float64{f.BandTop, f.BandHeight}, Strip: a.strip(w),
	}
}

// exactAt returns a wording whose figures stay on their side of the stops' edges too.
func (w wording) exactAt(stops []stop) wording {
	run := *w.runSummary
	assessment := *w.Assessment
	ranges := *w.Ranges
	ranges.Windows = slices.Clone(ranges.Windows)
	for _, at := range stops {
		ranges.Windows = append(ranges.Windows, at.window)
	}
	w.runSummary = &run
	run.Assessment = &assessment
	assessment.Ranges = &ranges
	return w
}

func (w wording) liveRun(stops []stop, spread *profile.Distributions) (run liveRun) {
	for _, at := range stops {
		judgement, outside := w.judgeAt(at.window, spread)
		run.Verdicts = append(run.Verdicts, w.verdictLine(judgement))
		run.Outside = append(run.Outside, outside)
	}
	return run
}

// judgeAt judges the inputs at a stop, and counts each role's columns below and above it.
func (w wording) judgeAt(window profile.Window, spread *profile.Distributions) (profile.Judgement, [][2]int64) {
	var outside [][2]int64
	if !isPrescaledF16(window) {
		for _, r := range w.inputs() {
			below, above := w.outside(r)
			outside = append(outside, [2]int64{below, above})
		}
		return w.main(), outside
	}
	exponent := math.Ilogb(window.Prescale)
	for i := range w.inputs() { // which come first among the rows
		below, above := spread.Spreads[i].Outside(exponent)
		outside = append(outside, [2]int64{below, above})
	}
	return w.JudgeAtPrescale(w.Judgements[0], profile.PrescaleCost(exponent, spread)), outside
}
