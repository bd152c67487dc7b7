package reports

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// failures has a statement for each way in which j fails.
func (w wording) failures(j profile.Judgement) (statements []words.Phrases) {
	add := func(n int64, problem string, c *profile.Column, value ...string) {
		phrases := append(w.where(c), value...)
		phrases[0] = fmt.Sprintf("%s %s %s", words.Count(n, "column"), problem, phrases[0])
		statements = append(statements, phrases)
	}
	if j.Above > 0 {
		add(j.Above, "above:", j.Largest, w.value(j.Largest))
	}
	if j.Below > 0 {
		add(j.Below, "below:", j.Smallest, w.value(j.Smallest))
	}
	if j.Nonfinite > 0 {
		add(j.Nonfinite, "with NaN or inf, from", j.FirstNonfinite)
	}
	return statements
}

// verdict returns one word for whether the inputs fit a window, and statements that back it.
func (w wording) verdict(j profile.Judgement) (string, []words.Phrases) {
	room := roomIn(j)
	statements := w.failures(j)
	// NaN and inf hide how large a column was, so then no room can be claimed.
	if len(room) > 0 && j.Nonfinite == 0 && !w.facts().HasUnrepairedFault() {
		statements = append(statements, room)
	}
	switch {
	case j.Above+j.Below > 0:
		return "exceeded", statements
	case j.Verdict == profile.Fail:
		return "fails", statements
	case j.Verdict == profile.Unjudged:
		return "unproven", statements
	}
	return "fits", statements
}

// roomIn says how much room there is at each edge that is not exceeded.
func roomIn(j profile.Judgement) (room []string) {
	if j.Largest != nil && j.Above == 0 {
		room = append(room, words.Times(j.Window.High/float64(j.Largest.MaxAbs))+" at the top")
	}
	if j.Smallest != nil && j.Below == 0 && j.Window.Low > 0 {
		room = append(room, words.Times(float64(j.Smallest.MaxAbs)/j.Window.Low)+" at the bottom")
	}
	if room != nil {
		room[0] = strings.Replace(room[0], " at", " of room at", 1)
	}
	return room
}

// prescales says which prescales fit, and where the largest column is if no
// verdict has.
func (w wording) prescales() (sentences []string) {
	j := w.main()
	if j.Largest == nil {
		return nil
	}
	sentences = append(sentences, w.fittingSentence())
	if !slices.ContainsFunc(w.Judgements, func(j profile.Judgement) bool { return j.Above > 0 }) {
		largest := fmt.Sprintf("The largest input is %s, at %s.", w.value(j.Largest), w.where(j.Largest))
		sentences = append(sentences, largest)
	}
	return sentences
}

// atMost cuts a list of what a report says in full.
func atMost(limit int, sentences []string) []string {
	if len(sentences) <= limit {
		return sentences
	}
	return append(sentences[:limit], fmt.Sprintf("And %d more; rangeprof report gives them all.", len(sentences)-limit))
}

// verdictLine says in one line whether the inputs fit a window.
func (w wording) verdictLine(j profile.Judgement) string {
	word, statements := w.verdict(j)
	line := fmt.Sprintf("Inputs at %s %s: %s", j.Window.Name(), edges(j), word)
	for _, s := range statements {
		line += ". " + s.String()
	}
	return line + "."
}
