package profile

import (
	"context"
	"fmt"
	"slices"
)

// controlTolerance is the largest Control.Worst that passes. Fused and unfused
// kernels round differently, which moves logits by far less.
const controlTolerance = 0.05

// Fails reports whether the run without the hook went wrong.
func (c *Control) Fails() bool {
	return c != nil && (c.Nonfinite > 0 || !(c.Worst <= controlTolerance))
}

// An Assessment is a profile held to a Policy.
type Assessment struct {
	*Ranges
	// Findings are of every kind. The run's first fault is first, and the rest are
	// in graph order.
	Findings []Finding
	// Gated are the kinds that the policy holds at some site, or would if they had
	// been recorded.
	Gated []Kind
	// Unmet says how the run misses the policy's coverage, engine or model.
	Unmet []string
	// Shortfalls are the reasons why the run cannot pass, though it may not fail.
	Shortfalls []string
}

// Assess measures a profile and holds it to a valid policy. The Ranges' Windows
// start with shown.
func (p *Profile) Assess(ctx context.Context, policy *Policy, shown ...Window) (*Assessment, error) {
	ranges, err := p.Measure(ctx, policy.windows(shown, &p.Run)...)
	if err != nil {
		return nil, err
	}
	if policy.Below.NMSE != nil || slices.ContainsFunc(policy.Overrides, func(o Override) bool { return o.Below.NMSE != nil }) {
		if err := p.price(ctx, ranges); err != nil {
			return nil, p.explain(err)
		}
	}
	a := &Assessment{Ranges: ranges, Gated: policy.gatedIn(&p.Run)}
	a.Shortfalls = ranges.AllShortfalls(a.Gated...)
	for _, activation := range ranges.judged() {
		holds := func(s *Site) []Hold { return policy.holds(&p.Run.Engine, s, activation.Kind) }
		a.Findings = append(a.Findings, ranges.findings(activation, holds)...)
		a.noteInconclusiveBound(activation, holds(activation.Sites[0])[0])
	}
	a.Findings = withFaults(a.Findings, &a.Run, policy.AllowRepaired)
	if len(p.Run.Shortfalls(Input)) == 0 { // or else the rest of the run might have covered enough
		a.Unmet = policy.Coverage.unmet(ranges)
	}
	a.Unmet = slices.Concat(a.Unmet, policy.Engine.unmet(&p.Run), policy.Model.unmet(&p.Run))
	a.Shortfalls = append(a.Shortfalls, policy.Model.unproven(&p.Run)...)
	return a, nil
}

// noteInconclusiveBound notes a bound that is past an edge: the columns may be on either side.
func (a *Assessment) noteInconclusiveBound(activation *Activation, h Hold) {
	c := activation.Largest
	if !h.Gates || c == nil || !c.Bound || float64(c.MaxAbs) <= h.inner().High {
		return
	}
	reason := fmt.Sprintf("%s is known only by a bound, which is past the gate's edge; "+
		"give the run this gate, and it computes those columns", activation.Kind)
	if !slices.Contains(a.Shortfalls, reason) {
		a.Shortfalls = append(a.Shortfalls, reason)
	}
}

// gatedIn leaves out of gatedKinds what the backend narrows at none of a run's
// products. A run that did not record attention has no site to ask about.
func (p *Policy) gatedIn(run *Run) []Kind {
	backend, _ := FindBackend(p.Backend)
	return slices.DeleteFunc(p.gatedKinds(), func(k Kind) bool {
		ofMatmul := k.limitedAs(Output) || k == BlockSum || k == Weight
		return !run.KnowsKind(k) || ofMatmul && !p.names(k) &&
			!slices.ContainsFunc(run.Sites, func(s Site) bool { return s.Columns[Input] > 0 && backend.narrowest(&run.Engine, &s, k) != nil })
	})
}

// Failures returns the findings that fail the run. With no gate, only damage does.
func (a *Assessment) Failures(gated bool) []Finding {
	return slices.DeleteFunc(slices.Clone(a.Findings), func(f Finding) bool { return !f.Gates || !gated && !f.Damage() })
}

// Verdict is the answer of the gate, or of a run that has none.
func (a *Assessment) Verdict(gated bool) Verdict {
	switch {
	case len(a.Failures(gated))+len(a.Unmet) > 0 || a.Run.Control.Fails():
		return Fail
	case len(a.Shortfalls) > 0:
		return Unjudged
	}
	return Pass
}
