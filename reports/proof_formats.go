package reports

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"encoding/xml"
	"fmt"
	"strings"

	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/profile"
)

// A sheet is a layout that can also be a web page.
type sheet struct {
	*layout
	web    bool
	blocks []block
}

// A block has one part of a web page.
type block struct {
	Text  string
	Items []string
	Table *webTable
}

func (l *sheet) say(sentences ...string) {
	if l.web {
		l.blocks = append(l.blocks, block{Text: strings.Join(present(sentences...), " ")})
	} else {
		l.layout.say(sentences...)
	}
}

// show cuts no table of a web page.
func (l *sheet) show(t table, limit int) {
	if !l.web {
		l.layout.show(t, limit)
	} else if len(t.rows) > 0 {
		l.blocks = append(l.blocks, block{Table: &webTable{Header: t.header, Figures: t.figures, Rows: t.rows}})
	}
}

func (l *sheet) list(items []string) {
	if l.web {
		l.blocks = append(l.blocks, block{Items: items})
	} else {
		l.add("- " + strings.Join(items, "\n- "))
	}
}

// junit has a suite for each group of checks.
func (p *Proof) junit() ([]byte, error) {
	all := junitSuites{Name: "rangeprof " + p.name}
	for i, c := range p.checks {
		if i == 0 || c.Group != p.checks[i-1].Group {
			all.Suites = append(all.Suites, junitSuite{Name: plain(c.Group)})
		}
		suite, one := &all.Suites[len(all.Suites)-1], &junitCase{Name: plain(c.Name), Class: plain(c.Group)}
		suite.Cases, suite.Tests, all.Tests = append(suite.Cases, one), suite.Tests+1, all.Tests+1
		switch c.Verdict() {
		case profile.Fail:
			one.Failure, suite.Failures, all.Failures = one.Failure.with(p.problem(c, plain)), suite.Failures+1, all.Failures+1
		case profile.Unjudged:
			one.Error, suite.Errors, all.Errors = one.Error.with(p.problem(c, plain)), suite.Errors+1, all.Errors+1
		}
	}
	text, err := xml.MarshalIndent(all, "", "  ")
	return fmt.Appendf(nil, "%s%s\n", xml.Header, text), err
}

var proofHeader = []string{
	"group", "check", "verdict", "reason",
	"positions", "differing", "nonfinite", "mean_kl", "p99_kl", "max_kl", "top1", "perplexity_ratio", "perplexity_ratio_error",
	"outcome", "type", "checked", "failed", "nmse", "max_nmse", "overall_nmse", "max_abs",
}

// csv has a row for each check. A figure that is not finite is left empty.
func (p *Proof) csv() ([]byte, error) {
	figures := func(all ...measure.Figure) []string {
		cells := make([]string, len(all))
		for i, f := range all {
			if f.Finite() {
				cells[i] = fmt.Sprint(float64(f))
			}
		}
		return cells
	}
	records := [][]string{proofHeader}
	for _, c := range p.checks {
		logits, site := make([]string, 9), make([]string, 8)
		if l := c.Logits; l != nil {
			logits = append(strings.Fields(fmt.Sprint(l.Positions, l.Differing, max(l.Nonfinite, l.BaseNonfinite))),
				figures(l.MeanKL, l.P99KL, l.MaxKL, l.Top1, l.Ratio, l.RatioError)...)
		}
		if s := c.Site; s != nil {
			site = append([]string{s.Worst.Outcome.String(), cell(s.Type), fmt.Sprint(s.Checked), fmt.Sprint(s.Failed)},
				figures(s.Worst.NMSE, s.Worst.Limit, s.Overall, measure.Figure(s.Worst.MaxAbs))...)
		}
		row := []string{cell(c.Group), cell(c.Name), *cmp.Or(verdictJSON(c.Verdict()), new("")), cell(p.problem(c, plain))}
		records = append(records, append(append(row, logits...), site...))
	}
	var b bytes.Buffer
	err := csv.NewWriter(&b).WriteAll(records)
	return b.Bytes(), err
}
