package reports

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// JUnit is the summary for a CI server: a suite for each profile, with the verdict on its
// model, and a case for each gated row, one for the engine and one for coverage. What fails
// the run is a failure, and what keeps it from passing is an error.
func (s *Summary) JUnit() render.Suites {
	all := render.Suites{Name: "rangeprof"}
	for i := range s.runs {
		all.Suites = append(all.Suites, s.wording(i, render.Plain).junit())
	}
	return all
}

func (w wording) junit() render.Suite {
	suite := render.Suite{
		Name: w.name(), Properties: []render.Property{{Name: "verdict", Value: w.shortVerdict()}},
		Output: strings.Join(append(w.verdictSentences(), w.remedyLines()...), "\n"),
	}
	add := func(name string, output ...string) *render.Case {
		c := &render.Case{Name: name, Class: w.quote(w.File), Output: strings.Join(words.Present(output...), "\n")}
		suite.Cases = append(suite.Cases, c)
		return c
	}
	engine := add("engine", append(w.firstFault(), w.control())...)
	coverage := add("coverage", w.notCovered()...)
	rows := slices.DeleteFunc(slices.Clone(w.Rows), func(r profile.Row) bool {
		return !slices.Contains(w.Gated, r.Kind)
	})
	var cases []*render.Case
	for _, r := range rows {
		figures := words.Count(r.Columns, "column")
		if r.Largest != nil {
			spread := w.spread(r)
			figures += fmt.Sprintf(", from %s to %s", spread[0], spread[len(spread)-1])
		}
		cases = append(cases, add(fmt.Sprint(r.Kind, " ", w.quote(strings.Join(r.Roles, " / "))), figures))
	}
	weights := engine
	if slices.Contains(w.Gated, profile.Weight) {
		weights = add(string(profile.Weight), words.Count(len(w.Weights), "tensor"))
	}
	for _, why := range w.reasons() {
		c := engine
		f := why.finding
		switch {
		case f == nil && !gate.ControlFails(w.facts().Control):
			c = coverage
		case f != nil && f.Kind == profile.Weight && f.Fault == nil:
			c = weights
		case f != nil && !f.Damage():
			c = cases[slices.IndexFunc(rows, func(r profile.Row) bool { return r.Has(f.Activation) })]
		}
		c.Failure = append(c.Failure, why.text)
	}
	for _, shortfall := range w.Shortfalls {
		coverage.Error = append(coverage.Error, w.incomplete(shortfall))
	}
	return suite
}
