package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// Compared returns the report of a comparison.
func Compared(c *proof.Comparison) *Proof {
	passed := "every logit is finite, and the mean KL divergence is within " + words.Exact(c.MaxKL)
	switch {
	case c.Identical():
		passed = "every logit is finite, and has the same bits on both sides"
	case c.NeedsNodes():
		passed = "every logit is finite, the mean KL divergence is within " + words.Exact(c.MaxKL) +
			", and the error jumps at no node"
	case c.JumpDecides:
		passed = "every logit is finite, and the mean KL divergence is within " + words.Exact(proof.AgreeingKL)
	}
	return &Proof{
		name: "compare", checks: c.Checks(), maxKL: c.MaxKL, base: "A", passed: passed,
		body:  func(d *render.Document) { addComparison(d, c) },
		title: func(d *render.Document) { addTitle(d, c.A.Facts, sides(d, c)...) },
		result: func(v render.Outcome) any {
			return struct {
				render.Outcome
				Identical bool             `json:"bit_identical"`
				SameText  *bool            `json:"same_text"`
				Jump      *proof.NodeError `json:"first_jump"`
				*proof.Comparison
			}{v, c.Identical(), render.NullIf(c.Greedy.Tokens == 0, c.SameText()), c.Nodes.FirstJump(), c}
		},
	}
}

// sides says how B differs from A. Where B has a build of its own, both are named.
func sides(d *render.Document, c *proof.Comparison) []string {
	builds := []string{buildOf(d, c.A.Facts)}
	changes := c.Changes
	if len(changes) >= 2 && changes[0] == "--b-llama" { // whose folder is not kept
		changes = changes[2:]
		builds = []string{
			"A is " + distinctBuild(d.Quote, c.A.Engine, c.B.Engine),
			"B is " + distinctBuild(d.Quote, c.B.Engine, c.A.Engine),
		}
	}
	return append(builds, d.Quote.Labelled("B has", strings.Join(changes, " ")))
}

// distinctBuild names a build with as much as tells it from the other. A patch that is not
// committed changes only the libraries' hash.
func distinctBuild(quote words.Quote, e, other profile.Engine) string {
	name := "llama.cpp " + quote(cmp.Or(words.EngineName(e), "of unknown build"))
	switch {
	case words.EngineName(e) != words.EngineName(other):
		return name
	case e.Commit != other.Commit && e.Commit != "":
		return name + ", commit " + quote(words.ShortHash(e.Commit))
	}
	return name + ", libraries " + quote(words.ShortHash(e.Hash))
}

func addComparison(d *render.Document, c *proof.Comparison) {
	a := sideFields(d.Quote, c.A.Facts)
	b := sideFields(d.Quote, c.B.Facts)
	fields := sharedOrApart(a, b)
	logits := logitTable([]string{">positions"})
	logits.Add(append([]string{fmt.Sprint(c.Logits.Positions)}, logitCells(c.Logits, c.MaxKL)...)...)
	d.Table(logits)
	sentences := append([]string{sameBits(c), sameText(c.Greedy)}, bothTexts(d.Quote, c.Greedy)...)
	if c.Nodes != nil {
		sentences = append(sentences, aboutJump(d.Quote, c.Nodes))
	}
	// Where the error was measured, a difference in the last bit would only take the blame from the cause.
	if c.Nodes == nil || c.Exact {
		sentences = append(sentences, firstNode(d, c.Trace))
	}
	d.Paragraph(append(sentences, words.If(c.SecondHalf, "Only the second half of each whole chunk was scored."))...)
	addNodeErrors(d, c.Nodes)

	speeds := render.NewTable("tokens/s, no hook", ">A", ">B", ">B/A")
	cold := false
	for _, row := range []struct {
		name string
		a, b proof.Speed
	}{{"prompt", c.A.Prompt, c.B.Prompt}, {"generated", c.A.Generated, c.B.Generated}} {
		if row.a.Seconds > 0 && row.b.Seconds > 0 {
			a := float64(row.a.Tokens) / row.a.Seconds
			b := float64(row.b.Tokens) / row.b.Seconds
			name := row.name + words.If(row.a.Cold, " (cold)")
			speeds.Add(name, words.Rounded(a, 3), words.Rounded(b, 3), words.Rounded(b/a, 3))
			cold = cold || row.a.Cold
		}
	}
	d.Table(speeds)
	d.Paragraph(words.If(cold, "A cold speed includes warming up. With two batches or more, the first is left out."))
	addProvenance(d, c.A.Facts, fields)
}

// sharedOrApart gives a field once if both sides have it alike.
func sharedOrApart(a, b []render.Field) (fields []render.Field) {
	for i, e := range a {
		if slices.Equal(e.Phrases, b[i].Phrases) {
			fields = append(fields, e)
		} else {
			fields = append(fields, render.Field{Label: "A " + e.Label, Phrases: e.Phrases})
			fields = append(fields, render.Field{Label: "B " + e.Label, Phrases: b[i].Phrases})
		}
	}
	return fields
}

func sameBits(c *proof.Comparison) string {
	if c.Identical() {
		return "The logits are bit-identical."
	}
	return fmt.Sprintf("The logits differ at %d of %s.",
		c.Logits.Differing, words.Count(c.Logits.Positions, "position"))
}

func sameText(g proof.Greedy) string {
	switch {
	case g.Tokens == 0:
		return "No greedy text was generated."
	case g.Split == nil:
		return fmt.Sprintf("Greedy text is byte-identical over %s.", words.Count(g.Tokens, "token"))
	}
	return fmt.Sprintf("Greedy text diverges after %s, at %s.", words.Count(g.Tokens-1, "token"), tokenAt(*g.Split))
}

// bothTexts quotes the end of each side's greedy text, if that diverges and was kept.
func bothTexts(quote words.Quote, g proof.Greedy) []string {
	const most = 40 // characters of what both have
	if g.A+g.B == "" {
		return nil
	}
	common := g.Common
	if runes := []rune(common); len(runes) > most {
		common = "…" + string(runes[len(runes)-most:])
	}
	return []string{"A has " + quote(strconv.Quote(common+g.A)) + ".",
		"B has " + quote(strconv.Quote(common+g.B)) + "."}
}

func firstNode(d *render.Document, t *proof.Trace) string {
	if t == nil {
		return ""
	}
	unmatched := words.If(t.Unmatched > 0, fmt.Sprintf(", and %d that B has no match for", t.Unmatched))
	if t.Node == "" {
		return fmt.Sprintf("Run one at a time, no node differs (%d were identical%s). The cause may be fusion, "+
			"which is off in such a run, "+
			"or a kernel whose result varies.", t.Same, unmatched)
	}
	about := []string{d.Quote(t.Op)}
	if t.Layer != profile.None && !strings.Contains(t.Node, "blk.") {
		about = append(about, fmt.Sprint("layer ", t.Layer))
	}
	if t.Devices[0] != t.Devices[1] {
		about = append(about, d.Quote(t.Devices[0])+" against "+d.Quote(t.Devices[1]))
	}
	return fmt.Sprintf("The first node that differs is %s (%s), in a batch of %d from %s, after %s%s.",
		d.Quote.Site(t.Node), strings.Join(about, ", "), t.Tokens, tokenAt(t.Place),
		words.Count(t.Same, "identical node"), unmatched)
}
