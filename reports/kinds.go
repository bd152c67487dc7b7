package reports

import (
	"fmt"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// ampleRoom is so much that a kind's line would tell a reader nothing.
const ampleRoom = 16

// fillKinds adds a line for each kind besides input that needs a look, and a note on the rest.
func (w wording) fillKinds(d *render.Document) {
	t := render.NewTable("kind", ">peak", ">room", "where")
	var roomy, bounded []string
	least := math.Inf(1)
	for _, kind := range profile.Kinds[1:] {
		j := w.Judge(kind, w.windowOf(kind))
		troubles := w.troubles(kind, j)
		if j.Largest == nil && troubles == nil {
			continue
		}
		room := j.Window.High / float64(maxAbs(j.Largest))
		fits := troubles == nil && j.Above+j.Clamped == 0 && !w.summary.ShowAll
		switch {
		case fits && j.Largest.Bound:
			bounded = append(bounded, string(kind))
		case fits && room >= ampleRoom:
			roomy = append(roomy, string(kind))
			least = min(least, room)
		case j.Largest == nil:
			t.AddDetailed([]string{string(kind), "-", "-"}, troubles...)
		default:
			statements := slices.Concat(w.peak(kind, j), troubles)
			t.AddDetailed([]string{string(kind), w.value(j.Largest), roomAbove(j)}, statements...)
		}
	}
	d.Table(t)
	isPartial := w.facts().HasUnrepairedFault() || len(w.facts().Shortfalls(profile.Input)) > 0
	scope := words.If(isPartial, " in what was read")
	rest := words.Present(
		words.If(roomy != nil, fmt.Sprintf("%s of room or more%s: %s.",
			words.Times(least), scope, words.Phrases(roomy))),
		words.If(bounded != nil, fmt.Sprintf("Proved to fit by a bound%s, with the room not measured: %s.",
			scope, words.Phrases(bounded))))
	rest = append(rest, w.patterns()...)
	if t.Rows == nil {
		d.Paragraph(rest...)
		return
	}
	d.Note(rest...)
}

// squareLimit is the least number whose square overflows f16.
const squareLimit = 256

// peak says where a kind's largest column is, and how many exceed the window.
func (w wording) peak(kind profile.Kind, j profile.Judgement) []words.Phrases {
	above := words.Count(j.Above, unitOf(kind)) + " above " + words.Rounded(j.Window.High, 3)
	statements := []words.Phrases{append(w.wherePeak(kind, j.Largest), words.Present(
		words.If(j.Largest.Bound, "an upper bound"),
		words.If(j.Above > 0, above),
		words.If(j.Clamped > 0, words.Count(j.Clamped, "column")+" clamped"))...)}
	if kind == profile.NormInput && j.Largest.MaxAbs >= squareLimit {
		concerns := fmt.Sprintf("concerns only other f16 runtimes, where a square overflows from %d", squareLimit)
		statements = append(statements, words.Phrases{concerns})
	}
	return statements
}

// troubles says what is wrong with a kind, besides its peak.
func (w wording) troubles(kind profile.Kind, j profile.Judgement) (statements []words.Phrases) {
	if j.Below > 0 {
		below := fmt.Sprintf("%s below %s", words.Count(j.Below, unitOf(kind)), words.Rounded(j.Window.Low, 2))
		at := "at " + w.quote.Site(j.Smallest.Site.Name)
		statements = append(statements, words.Phrases{below, "down to " + w.value(j.Smallest), at})
	}
	if j.Nonfinite > 0 {
		statements = append(statements, words.Phrases{words.Count(j.Nonfinite, unitOf(kind)) + " with NaN or inf"})
	}
	if gaps := w.facts().GapsIn(kind); len(gaps) > 0 && w.facts().Recorded(kind) {
		statements = append(statements, words.Phrases{"incomplete: " + w.quote(gaps[0])})
	}
	return statements
}

// unitOf names what a kind's figures are each about.
func unitOf(kind profile.Kind) string {
	if kind == profile.Weight {
		return "row"
	}
	return "column"
}

func roomAbove(j profile.Judgement) string {
	room := j.Window.High / float64(j.Largest.MaxAbs)
	switch {
	case j.Largest.Bound, j.Above+j.Clamped == 0 && j.Nonfinite > 0: // neither says how large a column was
		return "-"
	case j.Above+j.Clamped > 0:
		return "OVERFLOW"
	default:
		return words.Times(room)
	}
}
