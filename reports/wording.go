package reports

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

const (
	maxFindings = 10 // that a report for people lists
	maxExcerpt  = 24 // characters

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

// outside counts a row's columns past each edge. Only inputs have a lower one.
func (w wording) outside(r profile.Row) (below, above int64) {
	window := w.windowOf(r.Kind)
	if r.Kind == profile.Input {
		below = r.Below[window]
	}
	return below, r.Above[window]
}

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
	return lines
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
		spread[0], spread[4] = mark(spread[0], below > 0 && r.Smallest.Site.HasWeight()), mark(spread[4], above+r.Clamped > 0)
		if r.Largest != nil {
			// Name what the row's label does not.
			site := r.Largest.Site
			layer := strings.TrimSuffix(strings.TrimSuffix(site.Name, site.Role), ".")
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
	if len(w.facts().Prompts) > 1 {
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

// failures has a statement for each way in which j fails.
func (w wording) failures(j profile.Judgement) (statements []statement) {
	add := func(n int64, problem string, c *profile.Column, value ...string) {
		phrases := append(w.where(c), value...)
		phrases[0] = fmt.Sprintf("%s %s %s", count(n, "column"), problem, phrases[0])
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

// verdict returns one word for how a window fares, and statements that back it.
func (w wording) verdict(j profile.Judgement) (string, []statement) {
	var room []string
	if j.Largest != nil && j.Above == 0 {
		room = append(room, times(j.Window.High/float64(j.Largest.MaxAbs))+" at the top")
	}
	if j.Smallest != nil && j.Below == 0 && j.Window.Low > 0 {
		room = append(room, times(float64(j.Smallest.MaxAbs)/j.Window.Low)+" at the bottom")
	}
	statements := w.failures(j)
	// NaN and inf hide how large a column was, so then no room can be claimed.
	if len(room) > 0 && j.Nonfinite == 0 && !w.facts().Spoiled() {
		room[0] = strings.Replace(room[0], " at", " of room at", 1)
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
	return "holds", statements
}

// prescales says which prescales hold, and where the largest column is if no
// verdict has.
func (w wording) prescales() (sentences []string) {
	j := w.main()
	if j.Largest == nil {
		return nil
	}
	subject := "every column"
	switch {
	case j.Nonfinite > 0:
		subject = "every finite value, but NaN and inf hide the true range"
	case w.facts().Spoiled():
		subject = "every column as it was read, but the fault hides the true range"
	case len(w.facts().Shortfalls(profile.Input)) > 0:
		subject = "every column that was read"
	}
	switch least, most := j.Prescales(); {
	case least > most:
		sentences = append(sentences, fmt.Sprintf("No prescale holds both %s and %s.", w.value(j.Smallest), w.value(j.Largest)))
	case least == most:
		sentences = append(sentences, fmt.Sprintf("Only prescale 2^%.0f holds %s.", most, subject))
	case math.IsInf(least, 0):
		sentences = append(sentences, fmt.Sprintf("Prescales up to 2^%.0f hold %s.", most, subject))
	default:
		sentences = append(sentences, fmt.Sprintf("Prescales 2^%.0f to 2^%.0f hold %s.", most, least, subject))
	}
	if !slices.ContainsFunc(w.Judgements, func(j profile.Judgement) bool { return j.Above > 0 }) {
		sentences = append(sentences, fmt.Sprintf("The largest is %s, at %s.", w.value(j.Largest), w.where(j.Largest)))
	}
	return sentences
}

// findings lists the first findings in graph order, with the phrases that
// describe each, and says what it left out. Faults get the places first, then
// what is outside its window, and last the NaN and inf that follow from those.
func (w wording) findings() (t table, details [][]statement, rest string) {
	const ranks = 4
	firstDamage := slices.IndexFunc(w.Findings, func(f profile.Finding) bool { return f.Damage() })
	var byRank [ranks][]int
	for i, f := range w.Findings {
		rank := 3
		switch {
		case f.Fault != nil || i == firstDamage:
			rank = 0
		case f.Damage():
			rank = 2
		case f.Gates || f.Problem == profile.Above:
			rank = 1
		}
		byRank[rank] = append(byRank[rank], i)
	}
	half := func(list []int) []int { return list[:min(len(list), maxFindings/2)] }
	chosen := slices.Concat(half(byRank[0]), byRank[1], half(byRank[2]), half(byRank[3]))
	t.header = []string{"at " + w.main().Window.Name(), "site", "finding"}
	for _, i := range slices.Sorted(slices.Values(chosen[:min(len(chosen), maxFindings)])) {
		f := w.Findings[i]
		phrases := w.describe(f)
		if f.Kind != "" && f.Kind != profile.Input {
			phrases[0] = w.quote(string(f.Kind)) + ": " + phrases[0]
		}
		t.rows, details = append(t.rows, []string{string(f.Problem), w.quote(f.Site.Name), ""}), append(details, []statement{phrases})
	}
	if left := len(w.Findings) - len(t.rows); left > 0 {
		rest = fmt.Sprintf("And %d more; --format json lists them all.", left)
	}
	return t, details, rest
}

func (w wording) describe(f profile.Finding) statement {
	phrases := append([]string{w.value(f.Column)}, w.token(f.Column)...)
	switch {
	case f.Fault != nil:
		return w.describeFault(f)
	case f.Damage():
		if f.Problem == profile.Nonfinite {
			phrases[0] = count(int(f.Nonfinite), "element")
		}
		return present(append(phrases, nonzero(f.Columns-1, "first of "+count(f.Columns, "column")))...)
	case f.Problem == profile.Near && f.Edge == f.Hold.Window.High:
		return append(phrases, times(f.Edge/float64(f.MaxAbs))+" of room at the top")
	case f.Problem == profile.Near:
		return append(phrases, times(float64(f.MaxAbs)/f.Edge)+" of room at the bottom")
	}
	phrases = append(phrases, nonzero(f.Columns-1, "worst of "+count(f.Columns, "column")), nonzero(f.NMSE, "NMSE "+rounded(f.NMSE, 2)))
	if f.Hold.Window != w.main().Window && f.Hold.Narrowing == nil {
		phrases = append(phrases, "held to "+windowName(f.Hold.Window))
	}
	phrases = append(phrases, limitsMissed(f)...)
	switch {
	case f.Gates:
	case f.Hold.Gates && f.Hold.Lower:
		phrases = append(phrases, "allowed")
	case w.summary.Gated || f.Problem == profile.Below:
		phrases = append(phrases, "not gated")
	}
	return present(phrases...)
}
