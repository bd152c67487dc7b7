package reports

import (
	"context"
	"fmt"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// Advice says at which prescales the inputs of some profiles fit, and what each costs.
type Advice struct {
	*gate.Plan
	summary   *Summary
	asked     *profile.Window // or nil
	testCases bool

	// The inputs that the advice points at. The faintest has the least rms.
	smallest, largest, faintest runColumn
	// tensor is the widest span of any one tensor, if no fixed prescale fits.
	tensor    profile.Span
	tensorRun int
}

// A runColumn is a column, or nil, with the index of the run that it is from.
type runColumn struct {
	*profile.Column
	run int
}

// Advise reads the profiles at paths. The prescale that was asked for may be nil.
func Advise(ctx context.Context, paths []string, asked *profile.Window) (*Advice, error) {
	s, err := Summarize(ctx, paths, Options{Policy: gate.Policy{AllowRepaired: true}})
	if err != nil {
		return nil, err
	}
	distributions, _, err := s.distributions()
	if err != nil {
		return nil, err
	}
	a := &Advice{Plan: gate.NewPlan(distributions, asked), summary: s, asked: asked}
	for run, spread := range distributions {
		a.noteExtremes(run, spread)
	}
	if a.NeedsDynamicScale() {
		return a, a.findWidestTensor()
	}
	return a, nil
}

// noteExtremes keeps those of a run's columns that go further than any earlier run's.
func (a *Advice) noteExtremes(run int, spread *profile.Distributions) {
	span := profile.SpanOf(spread.Ranges)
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
// for fits. That no single prescale fits is an answer, and no failure.
func (a *Advice) Outcome() (profile.Verdict, string) {
	verdict, outside := a.Verdict(a.summary.assessments())
	if outside != nil {
		return verdict, fmt.Sprintf("%s leaves %s", outside.Window.Name(), outsideCount(*outside))
	}
	return a.summary.Outcome()
}

// WritePolicy saves a first policy, whose windows the profiles pass.
func (a *Advice) WritePolicy(path string) error {
	if verdict, reason := a.Outcome(); verdict != profile.Pass {
		return fmt.Errorf("no policy was written: %s", reason)
	}
	comment := []string{"Written by rangeprof prescale, from:"}
	for i := range a.summary.runs {
		comment = append(comment, "  "+words.Phrases(a.summary.wording(i, render.Plain).title()).String())
	}
	if a.Chosen != nil {
		comment = append(comment, fmt.Sprintf("At %s the room was %s.", a.Chosen.Name(), a.room(*a.Chosen)))
	}
	return a.Plan.WritePolicy(path, comment...)
}

func outsideCount(c profile.Cost) string {
	if c.Above > 0 && c.Below > 0 {
		return fmt.Sprintf("%s above and %d below", words.Count(c.Above, "column"), c.Below)
	}
	if c.Above > 0 {
		return words.Count(c.Above, "column") + " above"
	}
	return words.Count(c.Below, "column") + " below"
}

// ShowTestCases asks for the magnitudes and shapes that a patch should be tested
// with, in place of the costs.
func (a *Advice) ShowTestCases() error {
	if a.Span.Largest == nil {
		return fmt.Errorf("there are no test cases: %s has no input column but zeros",
			render.Plain(a.summary.runs[0].File))
	}
	a.testCases = true
	return nil
}
