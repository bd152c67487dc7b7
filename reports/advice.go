package reports

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// AdviceOptions say what advice is asked for.
type AdviceOptions struct {
	// Policy is the gate that the profiles would meet with no prescale. It says which
	// backends count.
	Policy gate.Policy
	// Asked is a prescale to answer about, or nil.
	Asked *profile.Window
}

// Advice says at which prescales some profiles fit, and what each costs.
type Advice struct {
	*gate.Plan
	summary   *Summary
	paths     []string
	testCases bool
	// unseen has for each run why it cannot vouch for the kinds that no prescale scales.
	unseen [][]string

	// The inputs that the advice points at, of which the faintest has the least rms, and
	// the largest sum.
	smallest, largest, faintest, sum runColumn
	// tensor is the widest span of any one tensor, if no fixed prescale fits.
	tensor    profile.Span
	tensorRun int
}

// A runColumn is a column, or nil, with the index of the run that it is from.
type runColumn struct {
	*profile.Column
	run int
}

// Advise reads the profiles at paths.
func Advise(ctx context.Context, paths []string, o AdviceOptions) (*Advice, error) {
	o.Policy.AllowRepaired = true
	s, err := Summarize(ctx, paths, Options{Policy: o.Policy})
	if err != nil {
		return nil, err
	}
	distributions, _, err := s.distributions()
	if err != nil {
		return nil, err
	}
	a := &Advice{Plan: gate.NewPlan(s.Policy, s.assessments(), distributions, o.Asked), summary: s, paths: paths}
	for _, r := range s.assessments() {
		a.unseen = append(a.unseen, setAsideUnscaled(r))
	}
	for run, spread := range distributions {
		a.noteExtremes(run, spread)
	}
	if a.NeedsDynamicScale() {
		return a, a.findWidestTensor()
	}
	return a, nil
}

// setAsideUnscaled takes from a run the shortfalls that have no bearing on a prescale, such
// as a gap in the scores, and returns them.
func setAsideUnscaled(r *gate.Assessment) []string {
	scaled := slices.DeleteFunc(slices.Clone(r.Gated), func(k profile.Kind) bool { return !gate.IsPrescaled(k) })
	all := r.Shortfalls
	r.Shortfalls = r.AllShortfalls(scaled...)
	if len(r.Shortfalls) > 0 {
		return nil // these say enough
	}
	return all
}

// noteExtremes keeps those of a run's columns that go further than any earlier run's.
func (a *Advice) noteExtremes(run int, spread *profile.Distributions) {
	fit := gate.FitOf(a.Backends, spread.Ranges)
	if a.sum.Column == nil || fit.Sum != nil && fit.Sum.MaxAbs > a.sum.MaxAbs {
		a.sum = runColumn{fit.Sum, run}
	}
	span := fit.Inputs
	if a.smallest.Column == nil || span.Smallest != nil && span.Smallest.MaxAbs < a.smallest.MaxAbs {
		a.smallest = runColumn{span.Smallest, run}
	}
	if a.largest.Column == nil || span.Largest != nil && span.Largest.MaxAbs > a.largest.MaxAbs {
		a.largest = runColumn{span.Largest, run}
	}
	c := spread.Faintest
	if a.faintest.Column == nil || c != nil && c.RMS < a.faintest.RMS {
		a.faintest = runColumn{c, run}
	}
}

func (a *Advice) findWidestTensor() error {
	for i := range a.summary.runs {
		if err := a.summary.runs[i].reopen(func(ctx context.Context, p *profile.Profile) error {
			widest, err := p.WidestTensor(ctx)
			if widest.Ratio() > a.tensor.Ratio() {
				a.tensor = widest
				a.tensorRun = i
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// tensorScaleFits allows a factor of 2 for a scale that is a power of two.
func (a *Advice) tensorScaleFits() bool {
	f16 := profile.Prescaled(0)
	return a.tensor.Ratio() <= f16.High/f16.Low/2
}

// Outcome is Pass if the advice can be relied on, and the prescale that was asked
// for fits. That no prescale fits, or cures, is an answer and no failure.
func (a *Advice) Outcome() (profile.Verdict, string) {
	verdict, reason := a.summary.Outcome()
	asked := a.CostOfAsked()
	switch {
	case verdict != profile.Fail && asked.Fails():
		return profile.Fail, asked.Window.Name() + " " + whatItLeaves(asked)
	case verdict == profile.Pass && asked.Unproven:
		return profile.Unjudged, asked.Window.Name() + " " + whatItLeaves(asked) + "; " + computeBounds(asked.Window)
	}
	return verdict, reason
}

// whatItLeaves says why a prescale does not fit, or is not shown to.
func whatItLeaves(c gate.Cost) string {
	if c.Unproven {
		return "is unproven, since a running sum is known only by a bound"
	}
	return "leaves " + words.List(words.Present(
		words.If(c.Above > 0, words.Count(c.Above, "column")+" above"),
		words.If(c.Below > 0, words.Count(c.Below, "column")+" below"),
		words.If(c.SumsAbove > 0, "a block sum or result above at "+words.Count(c.SumsAbove, "site")),
	))
}

func computeBounds(w profile.Window) string {
	return fmt.Sprintf("run the model with --prescale 2^%d, which computes it", math.Ilogb(w.Prescale))
}

// WritePolicy saves a first policy, if the profiles pass it. Otherwise it returns their
// verdict and the reason. It excuses no fault, so a profile of an engine that overflowed
// fails it until the kernel has the prescale.
func (a *Advice) WritePolicy(ctx context.Context, path string) (profile.Verdict, string, error) {
	if verdict, reason := a.Outcome(); verdict != profile.Pass {
		return verdict, reason, nil
	}
	policy, err := a.FirstPolicy()
	if err != nil {
		return profile.Unjudged, "", fmt.Errorf("no policy was written to %s: %w", path, err)
	}
	trial := Options{Policy: policy, Gated: true}
	trial.Policy.AllowRepaired = true
	s, err := Summarize(ctx, a.paths, trial)
	if err != nil {
		return profile.Unjudged, "", err
	}
	if verdict, reason := s.Outcome(); verdict != profile.Pass {
		return verdict, reason, nil
	}
	return profile.Pass, "", policy.Write(path, a.policyComment()...)
}

func (a *Advice) policyComment() []string {
	comment := []string{"Written by rangeprof prescale, from:"}
	for i := range a.summary.runs {
		comment = append(comment, "  "+words.Phrases(a.summary.wording(i, render.Plain).title()).String())
	}
	chosen := a.Chosen()
	if chosen != nil && (a.Needed || a.Asked != nil) {
		comment = append(comment, fmt.Sprintf("At %s the room was %s.", chosen.Name(), a.room(*chosen)))
	}
	if chosen == nil || chosen.Prescale != 1 {
		comment = append(comment, "A pass holds only for kernels that prescale as this policy says.")
	}
	return comment
}

// ShowTestCases asks for the magnitudes and shapes that a patch should be tested
// with, in place of the costs.
func (a *Advice) ShowTestCases() error {
	if a.Inputs.Largest == nil {
		return fmt.Errorf("there are no test cases: %s has no input column but zeros",
			render.Plain(a.summary.runs[0].File))
	}
	a.testCases = true
	return nil
}
