package reports

import (
	"encoding/xml"
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

type (
	junitCounts struct {
		Tests    int `xml:"tests,attr"`
		Failures int `xml:"failures,attr"`
		Errors   int `xml:"errors,attr"`
	}
	junitSuites struct {
		XMLName xml.Name `xml:"testsuites"`
		Name    string   `xml:"name,attr"`
		junitCounts
		Suites []junitSuite `xml:"testsuite"`
	}
	junitSuite struct {
		Name string `xml:"name,attr"`
		junitCounts
		Cases []*junitCase `xml:"testcase"`
	}
	junitCase struct {
		Name    string        `xml:"name,attr"`
		Class   string        `xml:"classname,attr"`
		Failure *junitProblem `xml:"failure"`
		Error   *junitProblem `xml:"error"`
		Output  string        `xml:"system-out,omitempty"`
	}
	junitProblem struct {
		Message string `xml:"message,attr"`
		Text    string `xml:",chardata"`
	}
)

// JUnit renders a summary for a CI server: a suite for each profile, with a
// case for each gated row, one for the engine and one for coverage. What fails
// the run is a failure, and what keeps it from passing is an error.
func JUnit(s *Summary) ([]byte, error) {
	all := junitSuites{Name: "rangeprof"}
	for i := range s.Runs {
		suite := s.wording(i, plain).junit()
		all.Suites = append(all.Suites, suite)
		all.Tests, all.Failures, all.Errors = all.Tests+suite.Tests, all.Failures+suite.Failures, all.Errors+suite.Errors
	}
	text, err := xml.MarshalIndent(all, "", "  ")
	return fmt.Appendf(nil, "%s%s\n", xml.Header, text), err
}

func (w wording) junit() junitSuite {
	suite := junitSuite{Name: w.name()}
	add := func(name string, output ...string) *junitCase {
		c := &junitCase{Name: name, Class: w.quote(w.File), Output: strings.Join(present(output...), "\n")}
		suite.Cases = append(suite.Cases, c)
		return c
	}
	engine, coverage := add("engine", append(w.firstFault(), w.control())...), add("coverage", w.unseen()...)
	rows := slices.DeleteFunc(slices.Clone(w.Rows), func(r profile.Row) bool { return !slices.Contains(w.Gated, r.Kind) })
	var cases []*junitCase
	for _, r := range rows {
		figures := count(r.Columns, "column")
		if r.Largest != nil {
			spread := w.spread(r)
			figures += fmt.Sprintf(", from %s to %s", spread[0], spread[len(spread)-1])
		}
		cases = append(cases, add(fmt.Sprint(r.Kind, " ", w.quote(strings.Join(r.Roles, " / "))), figures))
	}
	weights := engine
	if slices.Contains(w.Gated, profile.Weight) {
		weights = add(string(profile.Weight), count(len(w.Weights), "tensor"))
	}
	for _, why := range w.reasons() {
		c := engine
		switch f := why.finding; {
		case f == nil && !gate.ControlFails(w.facts().Control):
			c = coverage
		case f != nil && f.Kind == profile.Weight && f.Fault == nil:
			c = weights
		case f != nil && !f.Damage():
			c = cases[slices.IndexFunc(rows, func(r profile.Row) bool { return r.Has(f.Activation) })]
		}
		c.Failure = c.Failure.with(why.text)
	}
	for _, shortfall := range w.Shortfalls {
		coverage.Error = coverage.Error.with(w.incomplete(shortfall))
	}
	for _, c := range suite.Cases {
		suite.Tests++
		if c.Failure != nil {
			suite.Failures++
		}
		if c.Error != nil {
			suite.Errors++
		}
	}
	return suite
}

func (p *junitProblem) with(line string) *junitProblem {
	if p == nil {
		return &junitProblem{line, line}
	}
	p.Text += "\n" + line
	return p
}
