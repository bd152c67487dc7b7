package reports

import (
	"fmt"
	"math"
	"strconv"

	"github.com/rangeprof/rangeprof/internal/survey/result"
	"github.com/rangeprof/rangeprof/profile"
)

// An Adapter is what a survey of a WebGPU adapter found.
type Adapter struct {
	*result.Report
	Version string `json:"version"`
}

// Outcome returns the verdict, and unless that is Pass, a line that says why.
func (a *Adapter) Outcome() (profile.Verdict, string) {
	if reason := a.Failure(); reason != "" {
		return profile.Fail, reason
	}
	return profile.Pass, ""
}

// Render writes the report in one of AnswerFormats.
func (a *Adapter) Render(format string) ([]byte, error) { return renderAnswer(a, format) }

func (a *Adapter) json() any {
	verdict, reason := a.Outcome()
	return struct {
		Verdict *string `json:"verdict"`
		Reason  string  `json:"reason,omitempty"`
		*Adapter
	}{verdictJSON(verdict), reason, a}
}

func (a *Adapter) lay(l *layout) {
	l.add(fmt.Sprintf("%s · rangeprof %s", l.quote(a.Adapter), l.quote(a.Version)))
	checks := newTable("check", ">values", "result")
	for _, c := range a.Checks {
		checks.add(c.Name, strconv.Itoa(c.Values), checkOutcome(c))
	}
	behaviours := newTable("left open by WGSL", "this adapter")
	for _, b := range a.Behaviours {
		behaviours.add(l.quote(b.Name), b.Observed)
	}
	accuracies := newTable("function", "on", ">largest error", "kind")
	for _, m := range a.Accuracies {
		kind := "absolute"
		if m.Relative {
			kind = "relative"
		}
		accuracies.add(m.Function, fmt.Sprintf("[%s, %s]", exact(math.Round(100*m.Low)/100), exact(math.Round(100*m.High)/100)), nmseFigure(float64(m.Error), 0), kind)
	}
	for _, t := range []table{checks, behaviours, accuracies} {
		l.show(t, len(t.rows))
	}
	if verdict, reason := a.Outcome(); verdict == profile.Fail {
		l.say(l.strong("FAIL") + ": " + l.quote(reason))
	} else {
		l.say(fmt.Sprintf("%s: all %s of the adapter hold", l.strong("PASS"), count(len(a.Checks), "check")))
	}
}

func checkOutcome(c result.Check) string {
	text := "exact"
	if c.Approximate {
		tolerance := float64(c.Tolerance)
		text = fmt.Sprintf("off by %s, limit %s", nmseFigure(float64(c.Error), tolerance), nmseFigure(tolerance, float64(c.Error)))
	}
	switch {
	case c.Wrong == 0:
		return text
	case c.Approximate:
		return fmt.Sprintf("%d WRONG: %s", c.Wrong, text)
	}
	return fmt.Sprintf("%d WRONG", c.Wrong)
}
