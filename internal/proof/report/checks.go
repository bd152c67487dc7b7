package report

import (
	"fmt"
	"strings"

	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/profile"
)

// JUnit has a suite for each group of checks.
func (p *Proof) JUnit() render.Suites {
	all := render.Suites{Name: "rangeprof " + p.name}
	for i, c := range p.checks {
		if i == 0 || c.Group != p.checks[i-1].Group {
			all.Suites = append(all.Suites, render.Suite{Name: render.Plain(c.Group)})
		}
		one := &render.Case{Name: render.Plain(c.Name), Class: render.Plain(c.Group)}
		switch c.Verdict() {
		case profile.Fail:
			one.Failure = render.Reasons{p.problem(c, render.Plain)}
		case profile.Unjudged:
			one.Error = render.Reasons{p.problem(c, render.Plain)}
		}
		suite := &all.Suites[len(all.Suites)-1]
		suite.Cases = append(suite.Cases, one)
	}
	return all
}

var csvHeader = []string{
	"group", "check", "verdict", "reason",
	"positions", "differing", "nonfinite", "mean_kl", "p99_kl", "max_kl", "top1",
	"perplexity_ratio", "perplexity_ratio_error",
	"outcome", "type", "checked", "failed", "nmse", "max_nmse", "overall_nmse", "max_abs",
}

// CSV has a row for each check. A figure that is not finite is left empty.
func (p *Proof) CSV() [][]string {
	figures := func(all ...measure.Figure) []string {
		cells := make([]string, len(all))
		for i, f := range all {
			if f.Finite() {
				cells[i] = fmt.Sprint(float64(f))
			}
		}
		return cells
	}
	records := [][]string{csvHeader}
	for _, c := range p.checks {
		logits := make([]string, 9)
		site := make([]string, 8)
		if l := c.Logits; l != nil {
			logits = append(strings.Fields(fmt.Sprint(l.Positions, l.Differing, max(l.Nonfinite, l.BaseNonfinite))),
				figures(l.MeanKL, l.P99KL, l.MaxKL, l.Top1, l.Ratio, l.RatioError)...)
		}
		if s := c.Site; s != nil {
			site = append([]string{s.Worst.Outcome.String(), s.Type, fmt.Sprint(s.Checked), fmt.Sprint(s.Failed)},
				figures(s.Worst.NMSE, s.Worst.Limit, s.Overall, measure.Figure(s.Worst.MaxAbs))...)
		}
		row := []string{c.Group, c.Name, render.VerdictValue(c.Verdict()), p.problem(c, render.Plain)}
		records = append(records, append(append(row, logits...), site...))
	}
	return records
}
