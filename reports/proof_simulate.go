package reports

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/profile"
)

// losingSites is how many sites are shown for each narrowing.
const losingSites = 3

// Simulated returns the report of a simulation.
func Simulated(s *proof.Simulation) *Proof {
	p := &Proof{
		name: "simulate", checks: s.Checks(), maxKL: s.MaxKL, base: "the reference",
		passed: fmt.Sprintf("every logit is finite, no mean KL divergence passes %s, and no site's NMSE passes %s", exact(s.MaxKL), exact(s.MaxNMSE)),
		title:  func(l *sheet) { l.proofTitle(s.Run, "against f32") },
		body:   func(l *sheet) { laySimulation(l, s) },
	}
	p.result = func(v jsonVerdict) any {
		type jsonTrial struct {
			jsonVerdict
			proof.Trial
		}
		var trials []jsonTrial
		for i := range s.Trials {
			trials = append(trials, jsonTrial{p.verdict(s.ChecksOf(&s.Trials[i])), s.Trials[i]})
		}
		return struct {
			jsonVerdict
			*proof.Simulation
			Trials []jsonTrial `json:"narrowings"`
		}{v, s, trials}
	}
	return p
}

func laySimulation(l *sheet, s *proof.Simulation) {
	logits := logitTable([]string{"narrowing"}, "result")
	sites := newTable("narrowing", "loses most", ">NMSE", ">overall", "where", ">max_abs", ">rms", "")
	for i := range s.Trials {
		t := &s.Trials[i]
		logits.add(slices.Concat([]string{t.Name}, logitCells(t.Logits, s.MaxKL), []string{trialResult(l, s, t)})...)
		for _, site := range proof.Ranked(t.Sites)[:min(losingSites, len(t.Sites))] {
			c, remark := site.Worst, ""
			if c.Outcome != proof.Holds {
				remark = outcomeWords[c.Outcome]
			}
			sites.add(t.Name, l.quote(site.Name), columnNMSE(c), measured(site.Overall, s.MaxNMSE), tokenAt(c.Place), magnitude(c.MaxAbs), rounded(float64(c.RMS), 3), remark)
		}
	}
	l.show(logits, len(logits.rows))
	l.show(sites, len(sites.rows))
	l.say("A site's NMSE is its worst column's, on the reference's activations; overall takes its columns as one.")

	first := s.Trials[0]
	covered := present(count(first.Logits.Positions, "position"), count(len(first.Sites), "site")+" narrowed",
		nonzero(len(s.Patterns), "only "+l.quote(strings.Join(s.Patterns, " "))),
		nonzero(s.Streamed, fmt.Sprintf("weights streamed for %d of %s", s.Streamed, count(s.Products, "product"))))
	var adapter []string
	for part := range strings.SplitSeq(s.Adapter, ", ") { // so that a long one can be broken
		adapter = append(adapter, l.quote(part))
	}
	l.showEntries(s.Run, append([]entry{{"covered", covered}, {"adapter", adapter}}, l.sideEntries(s.Run)...))
}

func trialResult(l *sheet, s *proof.Simulation, t *proof.Trial) string {
	switch proof.Decisive(s.ChecksOf(t)).Verdict() {
	case profile.Pass:
		return "passes"
	case profile.Unjudged:
		return "not judged"
	}
	outcome := proof.Wrong
	if t.Logits.FirstNonfinite != nil || slices.ContainsFunc(t.Sites, func(s proof.Site) bool { return !s.Overall.Finite() }) {
		outcome = proof.Nonfinite
	}
	return l.strong("FAILS") + ", " + outcomeWords[outcome]
}
