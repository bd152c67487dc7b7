// Package report says what "simulate", "verify" and "compare" found.
package report

import (
	"fmt"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// A Proof is the report of simulate, verify or compare.
type Proof struct {
	name   string // of the command
	checks []proof.Check
	maxKL  float64
	passed string // what a pass has shown
	base   string // what the logits were compared with
	title  func(*render.Document)
	body   func(*render.Document)
	result func(render.Outcome) any
}

// Outcome returns the verdict, and unless that is Pass, a line that says why.
func (p *Proof) Outcome() (profile.Verdict, string) {
	c := proof.Decisive(p.checks)
	return c.Verdict(), p.problem(c, render.Plain)
}

// Fill puts the verdict under the title, since failing sites can fill several screens.
func (p *Proof) Fill(d *render.Document) {
	d.Title = "rangeprof " + p.name
	p.title(d)
	c := proof.Decisive(p.checks)
	reason := p.passed
	if c.Problem != proof.None {
		reason = p.problem(c, d.Quote)
	}
	d.Paragraph(d.Strong(words.Verdict(c.Verdict())) + ": " + reason + ".")
	p.body(d)
}

func (p *Proof) verdict(checks []proof.Check) render.Outcome {
	c := proof.Decisive(checks)
	return render.NewOutcome(c.Verdict(), p.problem(c, render.Plain), true)
}

// JSON implements [render.Report].
func (p *Proof) JSON() any { return p.result(p.verdict(p.checks)) }

// problem says why a check does not pass, and is empty if it does.
func (p *Proof) problem(c proof.Check, quote words.Quote) string {
	var text string
	switch l := c.Logits; c.Problem {
	case proof.None:
		return ""
	case proof.EndedEarly:
		return "the run ended early, so it cannot pass"
	case proof.NothingSeen:
		text = "there were no " + c.Name + " to compare"
	case proof.Missed:
		text = quote.Site(c.Name) + " was not checked" + words.If(c.Site.Gap != "", ": "+c.Site.Gap)
	case proof.NonfiniteLogits:
		text = fmt.Sprintf("logits have NaN or inf at %s, from %s",
			words.Count(max(l.Nonfinite, l.BaseNonfinite), "position"), tokenAt(*l.FirstNonfinite))
		text += words.If(l.BaseNonfinite > 0, fmt.Sprintf(" (%s's own at %d)", p.base, l.BaseNonfinite))
	case proof.Diverged:
		text = fmt.Sprintf("the mean KL divergence from %s is %s, which exceeds %s",
			p.base, words.NMSE(float64(l.MeanKL), p.maxKL), words.Exact(p.maxKL))
	case proof.Differs:
		text = fmt.Sprintf("logits are not bit-identical at %d of %s",
			l.Differing, words.Count(l.Positions, "position"))
	case proof.BadSite:
		text = quote.Site(c.Name) + " " + siteProblem(c.Site.Worst)
	case proof.Jumped:
		text = p.divergence(l)
	case proof.NodesUnseen:
		text = p.divergence(l) + ", so the error by node must decide, but " + nodesGap(c.Nodes) +
			"; give --max-kl to judge by the logits alone"
	}
	if n := c.Nodes.FirstJump(); n != nil {
		text += ", and " + jumpAt(quote, n)
	}
	return words.If(c.Group != "", c.Group+": ") + text
}

// divergence states one that neither passes nor fails by itself.
func (p *Proof) divergence(l *measure.Logits) string {
	return fmt.Sprintf("the mean KL divergence from %s is %s", p.base, measured(l.MeanKL, proof.AgreeingKL))
}

func siteProblem(c proof.Column) string {
	switch at := tokenAt(c.Place); c.Outcome {
	case proof.NoReference:
		return "is given NaN or inf at " + at + ", by its weights or by a node before it"
	case proof.Nonfinite:
		return fmt.Sprintf("gives NaN or inf at %s, from an input of %s", at, words.Magnitude(c.MaxAbs))
	default:
		return fmt.Sprintf("is %s at %s: an NMSE of %s, which exceeds %s",
			outcomeWords[c.Outcome], at, columnNMSE(c), words.NMSE(float64(c.Limit), math.Inf(1)))
	}
}

var outcomeWords = map[proof.Outcome]string{
	proof.Holds:       "within its limit",
	proof.NoReference: "given NaN",
	proof.Wrong:       "finite but wrong",
	proof.Clamped:     "clamped",
	proof.Nonfinite:   "NaN or inf",
}

func tokenAt(p measure.Place) string {
	if p.Position == profile.None {
		return "no single token"
	}
	return fmt.Sprint("token ", p.Position, words.If(p.Prompt > 0, fmt.Sprint(" of prompt ", p.Prompt)))
}

// measured writes an NMSE or a divergence, on its own side of a limit.
func measured(f measure.Figure, limit float64) string {
	switch {
	case math.IsNaN(float64(f)):
		return "-"
	case !f.Finite():
		return "inf"
	}
	return words.NMSE(float64(f), limit)
}

func columnNMSE(c proof.Column) string { return measured(c.NMSE, float64(c.Limit)) }

// logitTable starts a table for logitCells, between other columns.
func logitTable(before []string, after ...string) render.Table {
	header := []string{">mean KL", ">p99 KL", ">max KL", ">top-1", ">PPL ratio", ">NaN/inf"}
	return render.NewTable(slices.Concat(before, header, after)...)
}

func logitCells(l measure.Logits, maxKL float64) []string {
	top, ratio := "-", "-"
	if l.Top1.Finite() {
		top = fmt.Sprintf("%.2f%%", math.Floor(1e4*float64(l.Top1)+1e-9)/100) // never 100% with a token amiss
	}
	if l.Ratio.Finite() && l.Ratio > 0 {
		ratio = words.Rounded(float64(l.Ratio), 6)
	}
	if l.RatioError.Finite() {
		ratio += " ± " + measured(l.RatioError, 0)
	}
	nonfinite := fmt.Sprint(max(l.Nonfinite, l.BaseNonfinite))
	return []string{measured(l.MeanKL, maxKL), measured(l.P99KL, 0), measured(l.MaxKL, 0), top, ratio, nonfinite}
}
