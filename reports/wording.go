package reports

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

const (
	maxExcerpt = 24 // characters

	predictionHeading = "Predicted to break:"
)

// A wording puts one run into the words that text and Markdown share. The
// formats only lay them out.
type wording struct {
	*Run
	summary *Summary
	quote   style
}

func (s *Summary) wording(run int, st style) wording { return wording{&s.Runs[run], s, st} }

func (w wording) facts() *profile.Run     { return &w.Ranges.Run }
func (w wording) main() profile.Judgement { return w.Judgements[w.summary.Main] }

// value writes a column's maximum, and marks one that is only a bound.
func (w wording) value(c *profile.Column) string { return w.bounded(c.MaxAbs, c.Bound) }

func (w wording) bounded(v float32, bound bool) string {
	if bound {
		return "≤" + outward(float64(v), 3, math.Ceil)
	}
	return figure(v, w.Windows)
}

// windowOf returns the index of the window that a kind is held to.
func (w wording) windowOf(kind profile.Kind) int {
	return slices.Index(w.Windows, w.summary.Policy.WindowOf(kind))
}

// outside counts a row's columns past each edge. Only some kinds have a lower one.
func (w wording) outside(r profile.Row) (below, above int64) {
	window := w.windowOf(r.Kind)
	if r.Kind.HasLowerEdge() {
		below = r.Below[window]
	}
	return below, r.Above[window]
}

// isHeldLow reports whether a row that has columns below its window fails by them.
func isHeldLow(r profile.Row) bool { return r.Kind != profile.Input || r.Smallest.Site.HasWeight() }

// present drops the empty strings.
func present(parts ...string) []string {
	return slices.DeleteFunc(parts, func(s string) bool { return s == "" })
}

// labelled returns "LABEL VALUE", or "" if there is no value.
func (w wording) labelled(label, value string) string {
	if value == "" {
		return ""
	}
	return label + " " + w.quote(value)
}

func (w wording) name() string { return w.quote(w.Label) }

func (w wording) title() []string {
	f := w.facts()
	var devices []string
	for _, d := range productsByDevice(f) {
		devices = append(devices, w.quote(d.name))
	}
	return present(w.name(), count(f.Tokens, "token"), w.labelled("llama.cpp", f.Engine.Build), strings.Join(devices, ", "))
}

// warnings are what a reader must know before the figures.
func (w wording) warnings() (lines []string) {
	if w.facts().Model.Synthetic {
		lines = append(lines, "This model is synthetic: rangeprof made it, and its figures say nothing of real models.")
	}
	for _, reason := range w.Shortfalls {
		lines = append(lines, "Incomplete: "+w.quote(reason))
	}
	return append(lines, present(w.brokenWeights())...)
}

// heading is what a table calls its first column.
func (s *Summary) heading(kind profile.Kind) string {
	return string(kind) + nonzero(len(s.By), " by "+string(s.By))
}

// labels are a row's roles, or else what it was regrouped by.
func (w wording) labels(r profile.Row) (labels []string) {
	if w.summary.By != "" {
		return []string{cmp.Or(w.quote(r.Group), "none")}
	}
	for _, role := range r.Roles {
		labels = append(labels, w.quote(role))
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

// layerPrefix matches up to a site's layer, also where its role is split by that.
var layerPrefix = regexp.MustCompile(`^.*blk\.\d+`)

// rangeTable is a kind's table, with the caller's layout of a row's labels, and
// its mark on figures.
func (w wording) rangeTable(kind profile.Kind, label func([]string) string, mark func(figure string, fails bool) string) table {
	rows := slices.DeleteFunc(slices.Clone(w.Tables), func(r profile.Row) bool { return r.Kind != kind })
	t := table{header: []string{w.summary.heading(kind), "columns"}}
	anyZero := slices.ContainsFunc(rows, func(r profile.Row) bool { return r.Zero > 0 })
	anyNonfinite := slices.ContainsFunc(rows, func(r profile.Row) bool { return r.Nonfinite > 0 })
	optional := func(zero, nonfinite string) (cells []string) {
		if anyZero {
			cells = append(cells, zero)
		}
		if anyNonfinite {
			cells = append(cells, nonfinite)
		}
		return cells
	}
	t.header = slices.Concat(t.header, optional("zero", mark("NaN/inf", false)),
		[]string{mark("min", false), "p1", "p50", "p99", mark("max", false), "where"})
	for i := range t.header {
		t.figures = append(t.figures, i > 0 && i < len(t.header)-1)
	}
	for _, r := range rows {
		spread, where := w.spread(r), ""
		below, above := w.outside(r)
		spread[0], spread[4] = mark(spread[0], below > 0 && isHeldLow(r)), mark(spread[4], above+r.Clamped > 0)
		if r.Largest != nil {
			// Name what the row's label does not.
			site := r.Largest.Site
			layer := cmp.Or(layerPrefix.FindString(site.Name), strings.TrimSuffix(strings.TrimSuffix(site.Name, site.Role), "."))
			where = w.quote(cmp.Or(map[profile.By]string{profile.ByLayer: site.Role}[w.summary.By], site.Name))
			if w.summary.By == "" || w.summary.By == profile.BySite {
				where = w.quote(layer)
			}
		}
		t.rows = append(t.rows, slices.Concat([]string{label(w.labels(r)), fmt.Sprint(r.Columns)},
			optional(fmt.Sprint(r.Zero), mark(fmt.Sprint(r.Nonfinite), r.Nonfinite > 0)), spread, []string{where}))
	}
	return t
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
	token := fmt.Sprint("token ", c.Position)
	if text, ok := w.excerpt(c); ok {
		token += " " + w.quote(strconv.Quote(clip(text, maxExcerpt)))
	}
	return append(parts, token)
}

func (w wording) where(c *profile.Column) statement {
	return append([]string{w.quote(c.Site.Name)}, w.token(c)...)
}

// A statement is phrases to be joined by commas. A format can break lines
// between them.
type statement []string

func (s statement) String() string { return strings.Join(s, ", ") }
