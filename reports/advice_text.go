package reports

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// maxAdviceRows keeps each table of advice to a size that can be pasted.
const maxAdviceRows = 60

// Fill implements [render.Report].
func (a *Advice) Fill(d *render.Document) {
	d.Paragraph(a.answer(d.Style)...)
	d.Paragraph(a.caveats(d.Quote)...)
	if a.testCases {
		a.addTestCases(d)
		return
	}
	if a.Inputs.Largest == nil {
		return
	}
	d.Table(a.costTable(d))
	d.Paragraph(a.extremes(d.Quote)...)
	a.addFactors(d)
	d.LongTable(a.runTable(d.Quote), maxAdviceRows)
}

// value stays on its side of every edge that has a cost.
func (a *Advice) value(c *profile.Column) string {
	if c == nil {
		return "-"
	}
	var windows []profile.Window
	for _, cost := range a.Costs {
		windows = append(windows, cost.Window)
	}
	if c.Bound {
		return "≤" + words.Outward(float64(c.MaxAbs), 3, math.Ceil)
	}
	return words.Figure(c.MaxAbs, windows)
}

func (a *Advice) where(c runColumn, quote words.Quote) string {
	w := a.summary.wording(c.run, quote)
	return w.where(c.Column).String() + words.If(len(a.summary.runs) > 1, " of "+w.name())
}

// fittingPrescales names the prescales at which a span fits.
func fittingPrescales(s profile.Span) string {
	least, most := s.Prescales()
	switch {
	case least > most:
		return "no prescale"
	case s.Largest == nil:
		return "any"
	case s.Smallest == nil:
		return fmt.Sprintf("up to 2^%d", most)
	case least == most:
		return fmt.Sprintf("2^%d alone", most)
	default:
		return fmt.Sprintf("2^%d to 2^%d", most, least)
	}
}

// The ways to scale, from the simplest. Each fits where an earlier one does.
const (
	perProfile = "single"
	perRole    = "role"
	perSite    = "site"
	perTensor  = "tensor"
	perColumn  = "column"
)

// scaling returns the simplest way to scale that fits.
func (a *Advice) scaling() string {
	switch {
	case a.Roles == nil:
		return perProfile
	case a.Sites == nil:
		return perRole
	case !a.NeedsDynamicScale():
		return perSite
	case a.tensorScaleFits():
		return perTensor
	}
	return perColumn
}

func (a *Advice) alternative() string {
	return map[string]string{
		perRole:   "A factor for each role does.",
		perSite:   "A factor for each role does not either, but one for each site does.",
		perTensor: "No fixed factor for each role or site does either. A scale taken from each tensor's maximum does.",
		perColumn: "No fixed factor for each role or site does either, " +
			"and a scale taken from each tensor's maximum may not. One from each column's maximum does.",
	}[a.scaling()]
}

// caveats say what the advice does not cover.
func (a *Advice) caveats(quote words.Quote) (sentences []string) {
	for i := range a.summary.runs {
		w := a.summary.wording(i, quote)
		notes := slices.Concat(w.warnings(), w.notCovered())
		if !w.facts().KnowsKind(profile.RunningSum) {
			notes = append(notes, "The profile is from an earlier release, so running sums and weights are not judged.")
		}
		for _, reason := range a.unseen[i] {
			notes = append(notes, "Something that no prescale scales may break unseen: "+quote(reason)+".")
		}
		faults := w.facts().Faults
		if len(faults) > 0 && !w.facts().HasUnrepairedFault() {
			notes = append(notes, "The engine itself overflowed, first at "+quote.Site(faults[0].Site)+
				". Recomputed for this measurement only. The model still breaks, and a gate fails on it.")
		}
		for _, note := range notes {
			sentences = append(sentences, words.If(len(a.summary.runs) > 1, quote(w.File)+": ")+note)
		}
	}
	onlyInputs := words.If(a.Backends == nil, "Only matmul inputs are considered.")
	return words.Present(append(atMost(10, sentences), onlyInputs, a.summary.mixedBuilds(quote))...)
}

// recommended returns the prescale to use, which is 1 if none is needed, if the profiles prove it.
func (a *Advice) recommended() *profile.Window {
	if verdict, _ := a.summary.Outcome(); verdict != profile.Pass {
		return nil
	}
	return a.Recommended
}

func (a *Advice) costTable(d *render.Document) render.Table {
	t := render.NewTable("prescale", ">low edge", ">high edge", ">above", ">below", ">sums",
		">top room", ">bottom room", ">worst NMSE", "")
	recommended := a.recommended()
	for _, c := range a.Costs {
		top, bottom := a.Measured().Room(c.Window)
		nmse := "-"
		note := ""
		switch {
		case c.Above > 0 || c.SumsAbove > 0:
			nmse = "overflow"
		case c.NMSE > 0:
			nmse = words.Rounded(c.NMSE, 2)
		}
		switch {
		case recommended != nil && c.Window == *recommended && !c.Fails():
			note = d.Strong("recommended")
		case c.Unproven:
			note = "unproven"
		case a.Asked != nil && c.Window == *a.Asked:
			note = "asked for"
		}
		t.Add(c.Window.Name(), edgeFigure(c.Window.Low, a.Measured()), edgeFigure(c.Window.High, a.Measured()),
			fmt.Sprint(c.Above), fmt.Sprint(c.Below), fmt.Sprint(c.SumsAbove), roomFigure(top, "OVERFLOW"),
			roomFigure(bottom, "UNDERFLOW"), nmse, note)
	}
	return t
}

// edgeFigure rounds an edge, unless an extreme is so close that it could then
// seem to be on the other side.
func edgeFigure(edge float64, s profile.Span) string {
	const tooClose = 0.01 // three digits are off by no more than half of this part
	for _, c := range []*profile.Column{s.Smallest, s.Largest} {
		if c != nil && math.Abs(float64(c.MaxAbs)/edge-1) < tooClose {
			return words.Exact(edge)
		}
	}
	return words.Rounded(edge, 3)
}

func roomFigure(room float64, outside string) string {
	switch {
	case room < 1:
		return outside
	case math.IsInf(room, 0):
		return "unlimited"
	}
	return words.Times(room)
}

func (a *Advice) extremes(quote words.Quote) []string {
	sentences := []string{
		`"above" and "below" count input columns, and "sums" the sites whose block sum or result is above.`,
		fmt.Sprintf("The largest input is %s, at %s.", a.value(a.Inputs.Largest), a.where(a.largest, quote)),
	}
	if a.Sum != nil {
		sentences = append(sentences, fmt.Sprintf("The largest sum that is narrowed is a %s of %s, at %s.",
			quote.Kind(a.SumKind), a.value(a.Sum), a.where(a.sum, quote)))
	}
	if c := a.Smallest; c != nil {
		sentences = append(sentences,
			fmt.Sprintf("The smallest input is %s, at %s.", a.value(c), a.where(a.smallest, quote)),
			fmt.Sprintf("The NMSE is predicted for the column with the least rms, %s, at %s.",
				words.Rounded(float64(a.Faintest.RMS), 3), a.where(a.faintest, quote)))
	}
	return sentences
}

func (a *Advice) addFactors(d *render.Document) {
	// What fits at no prescale comes first, so that it is never left out.
	sites := slices.Clone(a.Sites)
	slices.SortStableFunc(sites, func(x, y gate.NamedFit) int { return cmp.Compare(y.Ratio(), x.Ratio()) })
	for i, spans := range [][]gate.NamedFit{a.Roles, sites} {
		t := render.NewTable([]string{"role", "site"}[i], ">smallest", ">largest", "prescales that fit", "use")
		for _, s := range spans {
			w, fits := s.Best()
			use := "-"
			if fits {
				use = w.Name()
			}
			t.Add(d.Quote.Site(s.Name), a.value(s.Smallest), a.value(s.Largest), fittingPrescales(s.Span), use)
		}
		d.LongTable(t, maxAdviceRows)
	}
	if t := a.tensor; t.Largest != nil {
		d.Paragraph(fmt.Sprintf("The widest tensor, counting a chunk as one batch, ranges from %s to %s, at %s.",
			a.value(t.Smallest), a.value(t.Largest), a.where(runColumn{t.Largest, a.tensorRun}, d.Quote)))
	}
}

func (a *Advice) runTable(quote words.Quote) render.Table {
	t := render.NewTable("model", ">tokens", "llama.cpp", ">smallest", ">largest", "prescales that fit")
	for i := range a.summary.runs {
		r := &a.summary.runs[i]
		fit := gate.FitOf(a.Backends, r.Ranges)
		span := fit.Measured()
		fits := fittingPrescales(fit.Span)
		if r.Verdict(false) != profile.Pass {
			fits = "unproven"
		}
		build := quote(cmp.Or(words.EngineName(r.Run.Engine), words.ShortHash(r.Run.Engine.Hash)))
		t.Add(quote(r.Label), fmt.Sprint(r.Run.Tokens), build, a.value(span.Smallest), a.value(span.Largest), fits)
	}
	return t
}
