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
			at := "at " + w.quote(j.Smallest.Site.Name)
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
		return "none"
	case j.Nonfinite > 0: // which hide how large a column was
		return "-"
	case j.Largest.Bound:
		return "≥" + words.Outward(room, 2, math.Floor) + "x"
	default:
		return words.Times(room)
	}
}

// unreached says how many experts no token reached, or is empty.
func (w wording) unreached() string {
	reached, all := w.Experts()
	if reached == all {
		return ""
	}
	return fmt.Sprintf("Never reached: %d of %d experts, counted in every layer. No verdict covers those.",
		all-reached, all)
}

// cut says how far a verdict reaches if a prompt was cut into chunks, or is empty.
func (w wording) cut() string {
	at := w.facts().CutAt()
	if at == 0 {
		return ""
	}
	return fmt.Sprintf("Cut into chunks that each start afresh: no verdict covers positions past %d in a context. "+
		"A larger -c goes further.", at)

}

// unseen says what of the model no verdict covers.
func (w wording) unseen() []string {
	sentences := words.Present(w.cut(), w.unreached(), w.zeroWeights(), w.flushed())
	if unused := w.facts().Unused; len(unused) > 0 {
		sentences = append(sentences, fmt.Sprintf("Never read: %s%s. No verdict covers what no graph read.",
			w.quote(unused[0]), words.AndMore(len(unused)-1, "tensor")))
	}
	return append(sentences, words.Present(w.uncomputed())...)
}

// unrecorded lists the kinds that the run left out.
func (r *runSummary) unrecorded() (kinds []string) {
	for _, kind := range profile.Kinds[1:] {
		if r.Run.KnowsKind(kind) && !r.Run.Recorded(kind) {
			kinds = append(kinds, string(kind))
		}
	}
	return kinds
}
