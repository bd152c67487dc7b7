// Package report says what "probe adapter" found.
package report

import (
	"fmt"
	"math"
	"strconv"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/internal/survey/result"
	"github.com/rangeprof/rangeprof/profile"
)

// An Adapter is what a survey of a WebGPU adapter found.
type Adapter struct {
	*result.Report
	Version string
}

// Outcome returns the verdict, and unless that is Pass, a line that says why.
func (a *Adapter) Outcome() (profile.Verdict, string) {
	if reason := a.Failure(); reason != "" {
		return profile.Fail, reason
	}
	return profile.Pass, ""
}

// JSON implements [render.Report].
func (a *Adapter) JSON() any {
	verdict, reason := a.Outcome()
	return struct {
		render.Outcome
		*result.Report
		Version string `json:"version"`
	}{render.NewOutcome(verdict, reason, true), a.Report, a.Version}
}

// Fill implements [render.Report].
func (a *Adapter) Fill(d *render.Document) {
	d.Paragraph(fmt.Sprintf("%s · rangeprof %s", d.Quote(a.Adapter), d.Quote(a.Version)))
	checks := render.NewTable("check", ">values", "result")
	for _, c := range a.Checks {
		checks.Add(c.Name, strconv.Itoa(c.Values), checkOutcome(c))
	}
	behaviours := render.NewTable("left open by WGSL", "this adapter")
	for _, b := range a.Behaviours {
		behaviours.Add(d.Quote(b.Name), b.Observed)
	}
	accuracies := render.NewTable("function", "on", ">largest error", "kind")
	for _, m := range a.Accuracies {
		kind := "absolute"
		if m.Relative {
			kind = "relative"
		}
		low := words.Exact(math.Round(100*m.Low) / 100)
		high := words.Exact(math.Round(100*m.High) / 100)
		accuracies.Add(m.Function, fmt.Sprintf("[%s, %s]", low, high), words.NMSE(float64(m.Error), 0), kind)
	}
	d.Table(checks)
	d.Table(behaviours)
	d.Table(accuracies)
	if verdict, reason := a.Outcome(); verdict == profile.Fail {
		d.Paragraph(d.Strong("FAIL") + ": " + d.Quote(reason))
	} else {
		d.Paragraph(fmt.Sprintf("%s: all %s of the adapter pass",
			d.Strong("PASS"), words.Count(len(a.Checks), "check")))
	}
}

func checkOutcome(c result.Check) string {
	text := "exact"
	if c.Approximate {
		tolerance := float64(c.Tolerance)
		text = fmt.Sprintf("off by %s, limit %s",
			words.NMSE(float64(c.Error), tolerance), words.NMSE(tolerance, float64(c.Error)))
	}
	switch {
	case c.Wrong == 0:
		return text
	case c.Approximate:
		return fmt.Sprintf("%d WRONG: %s", c.Wrong, text)
	}
	return fmt.Sprintf("%d WRONG", c.Wrong)
}
