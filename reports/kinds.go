package reports

import (
	"fmt"
	"math"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// kinds has a line for each kind besides input: its peak, and the room above
// that.
func (w wording) kinds() render.Table {
	t := render.NewTable("kind", ">peak", ">room", "where")
	for _, kind := range profile.Kinds[1:] {
		j := w.Judge(kind, w.windowOf(kind))
		peak := "-"
		room := "-"
		var statements []words.Phrases
		if c := j.Largest; c != nil {
			peak = w.value(c)
			room = roomAbove(j)
			statements = []words.Phrases{w.where(c)}
			above := words.Count(j.Above, unitOf(kind)) + " above " + words.Rounded(j.Window.High, 3)
			statements[0] = append(statements[0], words.Present(
				words.If(c.Bound, "an upper bound"),
				words.If(j.Above > 0, above),
				words.If(j.Clamped > 0, words.Count(j.Clamped, "column")+" clamped"))...)
		}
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
		if statements != nil {
			t.AddDetailed([]string{string(kind), peak, room}, statements...)
		}
	}
	return t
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
	case j.Above+j.Clamped > 0:
		return "OVERFLOW"
	case j.Nonfinite > 0: // which hide how large a column was
		return "-"
	case j.Largest.Bound:
		return "≥" + words.Outward(room, 2, math.Floor) + "x"
	default:
		return words.Times(room)
	}
}
