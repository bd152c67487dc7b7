package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// worstSites is how many sites are shown for each narrowing.
const worstSites = 3

// Simulated returns the report of a simulation.
func Simulated(s *proof.Simulation) *Proof {
	p := &Proof{
		name: "simulate", checks: s.Checks(), maxKL: s.MaxKL, base: "the reference",
		passed: fmt.Sprintf("every logit is finite, no mean KL divergence exceeds %s, and no site's NMSE exceeds %s",
			words.Exact(s.MaxKL), words.Exact(s.MaxNMSE)),
		title: func(d *render.Document) { addTitle(d, s.Run, buildOf(d, s.Run), "against f32") },
		body:  func(d *render.Document) { addSimulation(d, s) },
	}
	p.result = func(v render.Outcome) any {
		type jsonTrial struct {
			render.Outcome
			proof.Trial
		}
		var trials []jsonTrial
		for i := range s.Trials {
			trials = append(trials, jsonTrial{p.verdict(s.ChecksOf(&s.Trials[i])), s.Trials[i]})
		}
		return struct {
			render.Outcome
			*proof.Simulation
			Trials []jsonTrial `json:"narrowings"`
		}{v, s, trials}
	}
	return p
}

func addSimulation(d *render.Document, s *proof.Simulation) {
	logits := logitTable([]string{"narrowing"}, "result")
	sites := render.NewTable("narrowing", "worst sites", ">NMSE", ">overall", "where", ">max_abs", ">rms", "")
	for i := range s.Trials {
		t := &s.Trials[i]
		logits.Add(slices.Concat([]string{t.Name}, logitCells(t.Logits, s.MaxKL), []string{trialResult(d, s, t)})...)
		for _, site := range proof.Ranked(t.Sites)[:min(worstSites, len(t.Sites))] {
			c := site.Worst
			remark := ""
			if c.Outcome != proof.Holds {
				remark = outcomeWords[c.Outcome]
			}
			sites.Add(t.Name, d.Quote.Site(site.Name), columnNMSE(c), measured(site.Overall, s.MaxNMSE),
				tokenAt(c.Place), words.Magnitude(c.MaxAbs), words.Rounded(float64(c.RMS), 3), remark)
		}
	}
	d.Table(logits)
	d.Table(sites)
	d.Paragraph("A site's NMSE is its worst column's, on the reference's activations; " +
		"overall is that of all its columns together.")

	first := s.Trials[0]
	streamed := fmt.Sprintf("weights streamed for %d of %s", s.Streamed, words.Count(s.Products, "matmul"))
	covered := words.Present(
		words.Count(first.Logits.Positions, "position"),
		words.Count(len(first.Sites), "site")+" narrowed",
		words.If(len(s.Patterns) > 0, "only "+d.Quote(strings.Join(s.Patterns, " "))),
		words.If(s.Streamed > 0, streamed))
	var adapter []string
	for part := range strings.SplitSeq(s.Adapter, ", ") { // so that a long one can be broken
		adapter = append(adapter, d.Quote(part))
	}
	own := []render.Field{{Label: "covered", Phrases: covered}, {Label: "adapter", Phrases: adapter}}
	addProvenance(d, s.Run, append(own, sideFields(d.Quote, s.Run)...))
}

func trialResult(d *render.Document, s *proof.Simulation, t *proof.Trial) string {
	switch proof.Decisive(s.ChecksOf(t)).Verdict() {
	case profile.Pass:
		return "passes"
	case profile.Unjudged:
		return "no verdict"
	}
	outcome := proof.Wrong
	isNonfinite := func(s proof.Site) bool { return !s.Overall.Finite() }
	if t.Logits.FirstNonfinite != nil || slices.ContainsFunc(t.Sites, isNonfinite) {
		outcome = proof.Nonfinite
	}
	return d.Strong("FAILS") + ", " + outcomeWords[outcome]
}
