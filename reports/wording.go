package reports

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

const maxExcerpt = 24 // characters

// A wording puts one run into the words that all formats share.
type wording struct {
	*runSummary
	summary *Summary
	quote   words.Quote
}

func (s *Summary) wording(run int, st words.Quote) wording { return wording{&s.runs[run], s, st} }

func (w wording) facts() *profile.Run     { return &w.Run }
func (w wording) main() profile.Judgement { return w.Judgements[w.summary.main] }

// value writes a column's maximum, and marks one that is only a bound.
func (w wording) value(c *profile.Column) string { return w.bounded(c.MaxAbs, c.Bound) }

func (w wording) bounded(v float32, bound bool) string {
	if bound {
		return "≤" + words.Outward(float64(v), 3, math.Ceil)
	}
	return words.Figure(v, w.Windows)
}

// windowOf returns the index of the window that a kind is checked against.
func (w wording) windowOf(kind profile.Kind) int {
	return slices.Index(w.Windows, w.summary.Policy.WindowOf(kind))
}

// outside counts a row's columns beyond each edge. Only some kinds have a lower one.
func (w wording) outside(r profile.Row) (below, above int64) {
	window := w.windowOf(r.Kind)
	if r.Kind.HasLowerEdge() {
		below = r.Below[window]
	}
	return below, r.Above[window]
}

// hasLowerLimit reports whether a row that has columns below its window fails by them.
func hasLowerLimit(r profile.Row) bool { return r.Kind != profile.Input || r.Smallest.Site.HasWeight() }

func (w wording) name() string { return w.quote(w.Label) }

func (w wording) title() []string {
	f := w.facts()
	var devices []string
	for _, d := range matmulsByDevice(f) {
		devices = append(devices, w.quote(d.name))
	}
	return words.Present(w.name(), words.Count(f.Tokens, "token"),
		w.quote.Labelled("llama.cpp", words.EngineName(f.Engine)), strings.Join(devices, ", "))
}

// warnings are what a reader must know before the figures.
func (w wording) warnings() (lines []string) {
	lines = words.Present(w.synthetic())
	for _, reason := range w.Shortfalls {
		lines = append(lines, "Incomplete: "+w.quote(reason))
	}
	return append(lines, words.Present(w.brokenWeights())...)
}

// heading is what a table calls its first column.
func (s *Summary) heading(kind profile.Kind) string {
	return string(kind) + words.If(s.By != "", " by "+string(s.By))
}

// labels are a row's roles, or else what it was regrouped by.
func (w wording) labels(r profile.Row) (labels []string) {
	if w.summary.By != "" {
		return []string{cmp.Or(w.quote.Site(r.Group), "none")}
	}
	for _, role := range r.Roles {
		labels = append(labels, w.quote.Site(role))
	}
	return labels
}

// spread writes a row's min, percentiles and max. One bound among its columns
// makes a bound of every figure but an exact maximum.
func (w wording) spread(r profile.Row) (figures []string) {
	if r.Largest == nil {
		return slices.Repeat([]string{"-"}, 5)
	}
	for _, v := range []float32{r.Smallest.MaxAbs, r.P1, r.P50, r.P99} {
		figures = append(figures, w.bounded(v, r.Bounds > 0))
	}
	return append(figures, w.value(r.Largest))
}

// token says which of a site's columns c is.
func (w wording) token(c *profile.Column) (parts []string) {
	if c.Expert != profile.None {
		parts = append(parts, fmt.Sprint("expert ", c.Expert))
	}
	if len(w.facts().Prompts) > 1 && c.Prompt != profile.None {
		parts = append(parts, fmt.Sprint("prompt ", c.Prompt))
	}
	if c.Position == profile.None {
		return parts
	}
	if image, slice := w.facts().SliceAt(c.Prompt, c.Position); image != profile.None {
		return append(parts, fmt.Sprintf("image %d slice %d", image, slice))
	}
	token := fmt.Sprint("token ", c.Position)
	if text, ok := w.excerpt(c); ok {
		token += " " + w.quote(strconv.Quote(words.Clip(text, maxExcerpt)))
	}
	return append(parts, token)
}

func (w wording) where(c *profile.Column) words.Phrases {
	return append([]string{w.quote.Site(c.Site.Name)}, w.token(c)...)
}

// wherePeak is where for a large column, with its channel.
func (w wording) wherePeak(kind profile.Kind, c *profile.Column) words.Phrases {
	return append(w.where(c), channelPhrases(kind, c.Channel)...)
}

// edges writes a window as [LOW, HIGH]. An edge is exact if the user stated
// it, or if a column is so close that a rounded one could seem to contradict it.
func edges(j profile.Judgement) string {
	const tooClose = 0.05 // two digits are off by no more than this part
	write := func(edge float64, short string) string {
		if j.Window.Prescale == 0 || slices.ContainsFunc(j.Extremes, func(c *profile.Column) bool {
			return c != nil && !c.Bound && math.Abs(float64(c.MaxAbs)/edge-1) < tooClose
		}) {
			return words.Exact(edge)
		}
		return short
	}
	low := words.Scientific(j.Window.Low, 2)
	return fmt.Sprintf("[%s, %s]", write(j.Window.Low, low), write(j.Window.High, words.Rounded(j.Window.High, 3)))
}

// limitOf returns a kind's window. Only that of inputs has a lower edge.
func (w wording) limitOf(kind profile.Kind) profile.Window {
	window := w.Windows[w.windowOf(kind)]
	if kind != profile.Input {
		window.Low = 0
	}
	return window
}
