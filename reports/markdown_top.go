package reports

import (
	"fmt"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// fillVerdict opens a comment with the verdict on the worst model, after a count of them all.
func (c *comment) fillVerdict(d *render.Document) {
	if len(c.runs) > 1 {
		d.Paragraph(c.tally(d.Style))
	}
	w := c.wording(c.order[0], render.Code)
	d.Heading(w.title()...)
	w.fillVerdict(d)
}

// extremesSentence holds the smallest and the largest input of all the runs to each window.
func (c *comment) extremesSentence() string {
	var span profile.Span
	for i := range c.runs {
		span = span.Join(c.runs[i].Judgements[0].Span)
	}
	if span.Largest == nil {
		return ""
	}
	w := c.wording(c.order[0], render.Code)
	at := func(column *profile.Column) string {
		return fmt.Sprintf("%s (%s)", w.value(column), w.quote.Site(column.Site.Name))
	}
	reach := "up to " + at(span.Largest)
	if span.Smallest != nil {
		reach = fmt.Sprintf("from %s to %s", at(span.Smallest), at(span.Largest))
	}
	var windows []string
	for i := range c.windows {
		windows = append(windows, c.window(i, span))
	}
	return fmt.Sprintf("Inputs run %s: %s.", reach, strings.Join(windows, "; "))
}

// window says whether all the runs fit a window, and with how much room.
func (c *comment) window(window int, span profile.Span) string {
	all := profile.Judgement{Window: c.windows[window], Span: span}
	failing := 0
	for i := range c.runs {
		j := c.runs[i].Judgements[window]
		all.Above += j.Above
		all.Below += j.Below
		all.Verdict = max(all.Verdict, j.Verdict)
		all.Extremes = append(all.Extremes, j.Smallest, j.Largest)
		if j.Verdict == profile.Fail {
			failing++
		}
	}
	name := all.Window.Name() + " " + edges(all)
	scope := words.If(len(c.runs) > 1, fmt.Sprintf(" in %d of %d profiles", failing, len(c.runs)))
	outside := words.Present(
		words.If(all.Above > 0, words.Count(all.Above, "column")+" above"),
		words.If(all.Below > 0, words.Count(all.Below, "column")+" below"))
	switch {
	case len(outside) > 0:
		return fmt.Sprintf("%s is **exceeded**%s, with %s", name, scope, words.List(outside))
	case all.Verdict == profile.Fail:
		return fmt.Sprintf("%s **fails** on NaN or inf%s", name, scope)
	case all.Verdict == profile.Unjudged:
		return name + " is **unproven**"
	}
	return fmt.Sprintf("%s **fits**, with %s", name, words.List(roomIn(all)))
}
