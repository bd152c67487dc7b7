package reports

import (
	"fmt"
	"math"

	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

var growingNames = map[profile.Growing]string{
	profile.GrowingValueSum:    "sum over V",
	profile.GrowingState:       "recurrent state",
	profile.GrowingStateOutput: "output of the recurrent state",
}

// growth tells of what would overflow first in a longer context, or is empty.
func (w wording) growth() string {
	estimates := w.Estimates()
	if len(estimates) == 0 {
		return ""
	}
	e := estimates[0]
	others := map[*profile.Site]bool{}
	for _, other := range estimates {
		if other.Site != e.Site {
			others[other.Site] = true
		}
	}
	return fmt.Sprintf("The %s of %s grows with the context, and would overflow f16 at about %s tokens of the %d "+
		"that the model was trained for%s. That is an estimate from the first %d; profile a longer prompt to see.",
		growingNames[e.Last.Of], w.quote.Site(e.Site.Name), words.Outward(float64(e.Tokens), 2, math.Round),
		w.facts().Model.TrainedContext, words.If(len(others) > 0, fmt.Sprintf(", as would %d more", len(others))),
		e.Last.Tokens)
}

type jsonEstimate struct {
	Site   string          `json:"site"`
	Of     profile.Growing `json:"of"`
	Tokens int             `json:"tokens"`
	Seen   int             `json:"seen_tokens"`
	Value  float64         `json:"seen_value"`
}

func (r *runSummary) estimatesJSON() (list []jsonEstimate) {
	for _, e := range r.Estimates() {
		list = append(list, jsonEstimate{e.Site.Name, e.Last.Of, e.Tokens, e.Last.Tokens, float64(e.Last.MaxAbs)})
	}
	return list
}
