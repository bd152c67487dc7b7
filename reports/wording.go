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
)

// A wording puts one run into the words that text and Markdown share. The
// formats only lay them out.
type wording struct {
	*Run
	summary *Summary
	quote   style
}

func (s *Summary) wording(run int, st style) wording { return wording{&s.Runs[run], s, st} }

func (w wording) facts() *profile.Run            { return &w.Ranges.Run }
func (w wording) main() profile.Judgement        { return w.Judgements[w.summary.Main] }
func (w wording) value(c *profile.Column) string { return figure(c.MaxAbs, w.Windows) }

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

func (w wording) title() []string {
	f := w.facts()
	name := cmp.Or(f.Model.Name, f.Model.File, w.File)
	if !strings.Contains(name, f.Model.Quantization) {
		name += " " + f.Model.Quantization
	}
	var devices []string
	for _, d := range productsByDevice(f) {
		devices = append(devices, w.quote(d.name))
	}
	return present(w.quote(name), count(f.Tokens, "token"), w.labelled("llama.cpp", f.Engine.Build), strings.Join(devices, ", "))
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

// inputTable has the caller's label for a row's roles, and its mark on figures.
func (w wording) inputTable(label func(roles []string) string, mark func(figure string, fails bool) string) table {
	rows := w.inputs()
	t := table{header: []string{"input", "columns"}}
	anyZero := slices.ContainsFunc(rows, func(r profile.Row) bool { return r.Zero > 0 })
	anyNonfinite := w.main().Nonfinite > 0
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
		var roles []string
		for _, role := range r.Roles {
			roles = append(roles, w.quote(role))
		}
		spread := []string{mark("-", false), "-", "-", "-", mark("-", false), ""}
		if r.Largest != nil {
			spread = []string{
				mark(w.value(r.Smallest), r.Below[w.summary.Main] > 0 && r.Smallest.Site.HasWeight()),
				figure(r.P1, w.Windows), figure(r.P50, w.Windows), figure(r.P99, w.Windows),
				mark(w.value(r.Largest), r.Above[w.summary.Main] > 0),
				w.quote(strings.TrimSuffix(strings.TrimSuffix(r.Largest.Site.Name, r.Largest.Site.Role), ".")),
			}
		}
		t.rows = append(t.rows, slices.Concat([]string{label(roles), fmt.Sprint(r.Columns)},
			optional(fmt.Sprint(r.Zero), mark(fmt.Sprint(r.Nonfinite), r.Nonfinite > 0)), spread))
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
	if len(room) > 0 && j.Nonfinite == 0 {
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
	case len(w.Shortfalls) > 0:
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
// describe each, and says what it left out. Those that fail a gate get the
// places first.
func (w wording) findings() (t table, details [][]statement, rest string) {
	all := w.main().Findings
	gating := 0
	for _, f := range all {
		if f.Gates {
			gating++
		}
	}
	places := map[bool]int{true: maxFindings, false: min(maxFindings-gating, maxFindings/2)}
	t.header = []string{"at " + w.main().Window.Name(), "site", "finding"}
	for _, f := range all {
		if places[f.Gates]--; places[f.Gates] >= 0 {
			t.rows, details = append(t.rows, []string{string(f.Problem), w.quote(f.Site.Name), ""}), append(details, []statement{w.describe(f)})
		}
	}
	if left := len(all) - len(t.rows); left > 0 {
		rest = fmt.Sprintf("And %d more; --format json lists them all.", left)
	}
	return t, details, rest
}

func (w wording) describe(f profile.Finding) statement {
	phrases := append([]string{w.value(f.Column)}, w.token(f.Column)...)
	switch {
	case f.Problem == profile.Nonfinite:
		phrases[0] = count(int(f.Nonfinite), "element")
		return present(append(phrases, nonzero(f.Columns-1, "first of "+count(f.Columns, "column")))...)
	case f.Problem == profile.Near && f.Edge == w.main().Window.High:
		return append(phrases, times(f.Edge/float64(f.MaxAbs))+" of room at the top")
	case f.Problem == profile.Near:
		return append(phrases, times(float64(f.MaxAbs)/f.Edge)+" of room at the bottom")
	}
	phrases = present(append(phrases, nonzero(f.Columns-1, "worst of "+count(f.Columns, "column")), nonzero(f.NMSE, "NMSE "+rounded(f.NMSE, 2)))...)
	if !f.Gates {
		phrases = append(phrases, "not gated")
	}
	return phrases
}

func (w wording) outcome() (profile.Verdict, string) {
	j, file := w.main(), w.quote(w.File)
	switch {
	case j.Verdict == profile.Fail && w.summary.Gated:
		return profile.Fail, fmt.Sprintf("%s fails at %s: %s", file, gateName(j), w.failures(j)[0])
	case j.Nonfinite > 0:
		failures := w.failures(j)
		return profile.Fail, fmt.Sprintf("%s has %s", file, failures[len(failures)-1])
	case len(w.Shortfalls) > 0:
		return profile.Unjudged, fmt.Sprintf("%s is incomplete, so it cannot pass: %s", file, w.quote(w.Shortfalls[0]))
	}
	return profile.Pass, ""
}

func gateName(j profile.Judgement) string {
	if j.Window.Prescale == 0 {
		return edges(j)
	}
	return j.Window.Name()
}

// gateLine is the answer of a gated report.
func (s *Summary) gateLine(st style) (word, reason string) {
	verdict, reason := s.outcome(st)
	if verdict == profile.Pass {
		reason = "every input column"
		if len(s.Runs) > 1 {
			reason += " of " + count(len(s.Runs), "profile")
		}
		reason += " holds at " + gateName(profile.Judgement{Window: s.Windows[s.Main]})
	}
	return [...]string{profile.Pass: "PASS", profile.Unjudged: "NO VERDICT", profile.Fail: "FAIL"}[verdict], reason
}
