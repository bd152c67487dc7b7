package reports

import (
	"context"
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// Advice says which prescales hold the inputs of some profiles, and what each costs.
type Advice struct {
	// TestCases asks for the magnitudes and shapes that a patch should be tested
	// with, in place of the costs.
	TestCases bool

	*gate.Plan
	summary *Summary
	// tensor is the widest span of any one tensor, if no fixed prescale holds.
	tensor profile.Span
}

// Advise reads the profiles at paths. The prescale that was asked for may be nil.
func Advise(ctx context.Context, paths []string, asked *profile.Window) (*Advice, error) {
	s, err := Summarize(ctx, paths, Options{Policy: gate.Policy{AllowRepaired: true}})
	if err != nil {
		return nil, err
	}
	surveys, _, err := s.surveys()
	if err != nil {
		return nil, err
	}
	a := &Advice{Plan: gate.NewPlan(surveys, asked), summary: s}
	if a.NeedsDynamicScale() {
		return a, a.findWidestTensor()
	}
	return a, nil
}

func (a *Advice) findWidestTensor() error {
	for i := range a.summary.Runs {
		if err := a.summary.Runs[i].reopen(func(ctx context.Context, p *profile.Profile) error {
			widest, err := p.WidestTensor(ctx)
			if widest.Ratio() > a.tensor.Ratio() {
				a.tensor = widest
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// tensorScaleHolds allows a factor of 2 for a scale that is a power of two.
func (a *Advice) tensorScaleHolds() bool {
	f16 := profile.Prescaled(0)
	return a.tensor.Ratio() <= f16.High/f16.Low/2
}

// Outcome is Pass if the advice can be relied on, and the prescale that was asked
// for holds. That no single prescale holds is an answer, and no failure.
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
	for i := range a.summary.Runs {
		comment = append(comment, "  "+statement(a.summary.wording(i, plain).title()).String())
	}
	if a.Chosen != nil {
		comment = append(comment, fmt.Sprintf("At %s the room was %s.", a.Chosen.Name(), a.room(*a.Chosen)))
	}
	return a.Plan.WritePolicy(path, comment...)
}

func outsideCount(c profile.Cost) string {
	if c.Above > 0 && c.Below > 0 {
		return fmt.Sprintf("%s above and %d below", count(c.Above, "column"), c.Below)
	}
	return count(c.Above+c.Below, "column") + map[bool]string{true: " above", false: " below"}[c.Above > 0]
}

// Render writes the advice in one of AnswerFormats.
func (a *Advice) Render(format string) ([]byte, error) {
	if a.TestCases && a.Span.Largest == nil {
		return nil, fmt.Errorf("there are no test cases: %s has no input column but zeros", plain(a.summary.Runs[0].File))
	}
	return renderAnswer(a, format)
}

// runOf returns the index of the run that a column is from.
func (a *Advice) runOf(c *profile.Column) int {
	return slices.IndexFunc(a.summary.Runs, func(r Run) bool {
		for i := range r.Run.Sites {
			if &r.Run.Sites[i] == c.Site {
				return true
			}
		}
		return false
	})
}
