package reports

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// maxAdviceRows keeps each table of advice to a size that can be pasted.
const maxAdviceRows = 60

// Fill implements [render.Report].
func (a *Advice) Fill(d *render.Document) {
	d.Paragraph(a.recommendation(d.Style)...)
	d.Paragraph(a.caveats(d.Quote)...)
	if a.testCases {
		a.addTestCases(d)
		return
	}
	if a.Span.Largest == nil {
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
	return words.Figure(c.MaxAbs, windows)
}

func (a *Advice) where(c runColumn, quote words.Quote) string {
	w := a.summary.wording(c.run, quote)
	return w.where(c.Column).String() + words.If(len(a.summary.runs) > 1, " of "+w.name())
}

func (a *Advice) recommendation(d render.Style) []string {
	verdict, reason := a.summary.outcome(d.Quote)
	of := words.If(len(a.summary.runs) > 1, " of "+words.Count(len(a.summary.runs), "profile"))
	refusal := d.Strong("No recommendation") + ": "
	switch {
	case verdict == profile.Fail:
		return []string{refusal + reason + ".",
			"That hides the true range. The figures are those of the finite values."}
	case verdict == profile.Unjudged:
		return []string{refusal + reason + ".", "The figures are those of the columns that were read."}
	case a.Span.Largest == nil:
		return []string{refusal + "every input column is zero."}
	case a.Best == nil:
		return []string{
			fmt.Sprintf("%s every input column%s: they range from %s to %s.",
				d.Strong("No single prescale fits"), of, a.value(a.Span.Smallest), a.value(a.Span.Largest)),
			a.alternative(), a.askedFor(),
		}
	}
	why := "leaves the most room at its tighter edge"
	if a.Span.Smallest == nil {
		why = "no matmul has a weight, so none has a lower limit"
	}
	return []string{
		fmt.Sprintf("%s: it fits every input column%s, and %s: %s.",
			d.Strong("Use "+a.Best.Name()), of, why, a.room(*a.Best)),
		a.limits(), a.askedFor(),
	}
}

func (a *Advice) room(w profile.Window) string {
	top, bottom := a.Span.Room(w)
	if a.Span.Smallest == nil {
		return words.Times(top) + " at the top"
	}
	return fmt.Sprintf("%s at the top, %s at the bottom", words.Times(top), words.Times(bottom))
}

// limits says how far one can go from the best prescale, and what breaks there.
func (a *Advice) limits() string {
	least, most := a.Span.Prescales()
	var breaks []string
	for _, exponent := range []int{most + 1, least - 1} {
		if c, listed := a.Cost(exponent); listed {
			breaks = append(breaks, fmt.Sprintf("%s leaves %s", c.Window.Name(), outsideCount(c)))
		}
	}
	needless := words.If(least <= 0 && most >= 0 && a.Best.Prescale != 1, ", which includes plain f16")
	beyond := words.If(len(breaks) > 0, "; "+strings.Join(breaks, ", and "))
	return fmt.Sprintf("Prescales that fit: %s%s%s.", fittingPrescales(a.Span), needless, beyond)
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

// askedFor says how the prescale that was asked for does, if it is not the best.
func (a *Advice) askedFor() string {
	if a.Chosen == nil || a.Best != nil && *a.Chosen == *a.Best {
		return ""
	}
	if c, _ := a.Cost(math.Ilogb(a.Chosen.Prescale)); c.Above+c.Below > 0 {
		return fmt.Sprintf("%s, which was asked for, leaves %s.", a.Chosen.Name(), outsideCount(c))
	}
	return fmt.Sprintf("%s, which was asked for, fits with %s.", a.Chosen.Name(), a.room(*a.Chosen))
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
		if above := w.othersAbove(); above != "" {
			notes = append(notes, "Only matmul inputs are considered, and other kinds exceed 65504: "+above+".")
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
	return words.Present(append(atMost(10, sentences), a.summary.mixedBuilds(quote))...)
}

// recommended returns the best prescale if the profiles prove it.
func (a *Advice) recommended() *profile.Window {
	if verdict, _ := a.summary.Outcome(); verdict != profile.Pass {
		return nil
	}
	return a.Best
}

func (a *Advice) costTable(d *render.Document) render.Table {
	t := render.NewTable("prescale", ">low edge", ">high edge", ">above", ">below",
		">top room", ">bottom room", ">worst NMSE", "")
	recommended := a.recommended()
	for _, c := range a.Costs {
		top, bottom := a.Span.Room(c.Window)
		nmse := "-"
		note := ""
		switch {
		case c.Above > 0:
			nmse = "overflow"
		case c.NMSE > 0:
			nmse = words.Rounded(c.NMSE, 2)
		}
		switch {
		case recommended != nil && c.Window == *recommended:
			note = d.Strong("recommended")
		case a.asked != nil && c.Window == *a.asked:
			note = "asked for"
		}
		t.Add(c.Window.Name(), edgeFigure(c.Window.Low, a.Span), edgeFigure(c.Window.High, a.Span),
			fmt.Sprint(c.Above), fmt.Sprint(c.Below), roomFigure(top, "OVERFLOW"),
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
	sentences := []string{fmt.Sprintf("The largest is %s, at %s.", a.value(a.Span.Largest), a.where(a.largest, quote))}
	if c := a.Span.Smallest; c != nil {
		sentences = append(sentences, fmt.Sprintf("The smallest is %s, at %s.", a.value(c), a.where(a.smallest, quote)),
			fmt.Sprintf("The NMSE is predicted for the column with the least rms, %s, at %s.",
				words.Rounded(float64(a.Faintest.RMS), 3), a.where(a.faintest, quote)))
	}
	return sentences
}

func (a *Advice) addFactors(d *render.Document) {
	// What fits at no prescale comes first, so that it is never left out.
	sites := slices.Clone(a.Sites)
	slices.SortStableFunc(sites, func(x, y profile.NamedSpan) int { return cmp.Compare(y.Ratio(), x.Ratio()) })
	for i, spans := range [][]profile.NamedSpan{a.Roles, sites} {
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
		span := profile.SpanOf(r.Ranges)
		fits := fittingPrescales(span)
		if r.Verdict(false) != profile.Pass {
			fits = "unproven"
		}
		build := quote(cmp.Or(words.EngineName(r.Run.Engine), words.ShortHash(r.Run.Engine.Hash)))
		t.Add(quote(r.Label), fmt.Sprint(r.Run.Tokens), build, a.value(span.Smallest), a.value(span.Largest), fits)
	}
	return t
}
