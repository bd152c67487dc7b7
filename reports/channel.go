package reports

import (
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// channelName says where a column's largest element is, or is empty.
func channelName(kind profile.Kind, c profile.Channel) string {
	unit := "channel"
	if kind == profile.BlockSum {
		unit = "block"
	}
	return words.If(c.Known(), fmt.Sprint(unit, " ", c.Index))
}

// channelPhrases describe a large column's largest element.
func channelPhrases(kind profile.Kind, c profile.Channel) words.Phrases {
	name := channelName(kind, c)
	switch {
	case !c.Known():
		return nil
	case c.OverRMS == 0:
		return words.Phrases{name}
	case c.IsSpike():
		return words.Phrases{"a spike in " + name + words.If(c.Common, " as in most tokens")}
	}
	return words.Phrases{"large throughout", "most in " + name}
}

// channelCell is the short form, for a table.
func channelCell(c *profile.Column) string {
	switch {
	case c == nil || !c.Channel.Known():
		return ""
	case c.Channel.OverRMS == 0:
		return fmt.Sprint(c.Channel.Index)
	case c.Channel.IsSpike():
		return fmt.Sprint(c.Channel.Index, " spike")
	}
	return fmt.Sprint(c.Channel.Index, " broad")
}

func anyHasChannel(rows []profile.Row) bool {
	return slices.ContainsFunc(rows, func(r profile.Row) bool { return channelCell(r.Largest) != "" })
}

// patterns tells of the largest massive activation, and of the largest other peak whose channel many
// layers or tokens share. Beside the former, the latter must be short of room. JSON has them all.
func (w wording) patterns() (sentences []string) {
	massive := w.largestRow(func(r *profile.Row) bool { return r.Pattern().Massive })
	if massive != nil {
		sentences = append(sentences,
			w.sharedPeak(massive)+", on first tokens: a massive activation, which more text will not change much.")
	}
	shared := w.largestRow(func(r *profile.Row) bool {
		c := r.Largest
		isShared := r.Pattern().Layers > 0 || c.Channel.Common
		if massive == nil {
			return isShared
		}
		isOther := c.Channel.Index != massive.Largest.Channel.Index && !r.Pattern().Massive
		return isShared && isOther && c.MaxAbs*ampleRoom > profile.F16Max
	})
	if shared != nil {
		sentences = append(sentences, w.sharedPeak(shared)+".")
	}
	return sentences
}

// largestRow returns the chosen row with the largest peak, or nil. Block sums only repeat their input.
func (w wording) largestRow(chosen func(*profile.Row) bool) (best *profile.Row) {
	for i := range w.Rows {
		r := &w.Rows[i]
		if r.Largest == nil || r.Kind == profile.BlockSum || !chosen(r) {
			continue
		}
		if best == nil || r.Largest.MaxAbs > best.Largest.MaxAbs {
			best = r
		}
	}
	return best
}

func (w wording) sharedPeak(r *profile.Row) string {
	p := r.Pattern()
	c := r.Largest
	return fmt.Sprintf("The %s of %s peaks at %s in %s", w.quote.Kind(r.Kind), w.quote.Site(c.Site.Role), w.value(c),
		channelName(r.Kind, c.Channel)) +
		words.If(p.Layers > 0, fmt.Sprintf(", the same channel in %d of %d layers", p.Layers, p.Of)) +
		words.If(c.Channel.Common && !p.Massive, ", where most tokens have their largest value")
}

// jsonChannel has only a null channel if that is not known.
type jsonChannel struct {
	Channel    *int    `json:"channel"`
	Spike      *bool   `json:"spike,omitempty"`
	OverRMS    float64 `json:"over_rms,omitempty"`
	MostTokens bool    `json:"most_tokens,omitempty"`
	FirstToken bool    `json:"first_token,omitempty"`
}

func channelJSON(c profile.Channel) jsonChannel {
	if !c.Known() {
		return jsonChannel{}
	}
	return jsonChannel{
		Channel: &c.Index, Spike: render.NullIf(c.OverRMS == 0, c.IsSpike()), OverRMS: float64(c.OverRMS),
		MostTokens: c.Common, FirstToken: c.FirstToken,
	}
}
