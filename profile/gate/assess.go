package gate

import (
	"context"
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// controlTolerance is the largest Control.Worst that passes. Fused and unfused
// kernels round differently, which moves logits by far less.
const controlTolerance = 0.05

// ControlFails reports whether the run without the hook went wrong.
func ControlFails(c *profile.Control) bool {
	return c != nil && (c.Nonfinite > 0 || !(c.Worst <= controlTolerance))
}

// An Assessment is a profile held to a Policy.
type Assessment struct {
	*profile.Ranges
	// Findings are of every kind. The run's first fault is first, and the rest are
	// in graph order.
	Findings []Finding
	// Gated are the kinds that the policy holds at some site, or would if they had
	// been recorded.
	Gated []profile.Kind
	// Unmet says how the run misses the policy's coverage, engine or model.
	Unmet []string
	// Shortfalls are the reasons why the run cannot pass, though it may not fail.
	Shortfalls []string

	caches []*cachedTensor
}

// CheckPolicy measures a profile and holds it to a valid policy. The Ranges' Windows
// start with shown, and their sites have the cache type that is judged.
func CheckPolicy(
	ctx context.Context, p *profile.Profile, policy *Policy, shown ...profile.Window,
) (*Assessment, error) {
	own := withCaches(&p.Run, "")
	judged := *p
	judged.Run.Sites = withCaches(&p.Run, policy.CacheType)
	p = &judged
	ranges, err := p.Measure(ctx, policy.windows(shown, &p.Run)...)
	if err != nil {
		return nil, err
	}
	allowsByNMSE := func(o Override) bool { return o.Below.NMSE != nil }
	if policy.Below.NMSE != nil || slices.ContainsFunc(policy.Overrides, allowsByNMSE) {
		if err := p.FindCostliest(ctx, ranges); err != nil {
			return nil, err
		}
	}
	a := &Assessment{Ranges: ranges, Gated: policy.gatedIn(&p.Run)}
	if err := a.assessCaches(ctx, p, own, policy.CacheType); err != nil {
		return nil, err
	}
	a.Shortfalls = ranges.AllShortfalls(a.Gated...)
	losses := a.lossFindings()
	for _, activation := range ranges.WithWeights() {
		limits := func(s *profile.Site) []Limit { return policy.limits(&p.Run.Engine, s, activation.Kind) }
		for _, f := range findingsOf(ranges, activation, limits) {
			f.Backends = policy.failingBackends(&p.Run.Engine, f)
			a.Findings = append(a.Findings, f)
		}
		a.Findings = append(a.Findings, losses[activation]...)
		a.noteInconclusiveBound(activation, limits(activation.Sites[0])[0])
	}
	a.Findings = withFaults(a.Findings, &a.Run, policy.AllowRepaired)
	if len(p.Run.Shortfalls(profile.Input)) == 0 { // or else the rest of the run might have covered enough
		a.Unmet = policy.Coverage.unmet(ranges)
	}
	a.Unmet = slices.Concat(a.Unmet, policy.Engine.unmet(&p.Run), policy.Model.unmet(&p.Run))
	a.Shortfalls = append(a.Shortfalls, policy.Model.unproven(&p.Run)...)
	return a, nil
}

// noteInconclusiveBound notes a bound that is past an edge: the columns may be on either side.
func (a *Assessment) noteInconclusiveBound(activation *profile.Activation, limit Limit) {
	c := activation.Largest
	if !limit.Gates || c == nil || !c.Bound || float64(c.MaxAbs) <= limit.inner().High {
		return
	}
	reason := fmt.Sprintf("%s is known only by a bound, which is past the gate's edge; "+
		"give the run this gate, and it computes those columns", activation.Kind)
	if !slices.Contains(a.Shortfalls, reason) {
		a.Shortfalls = append(a.Shortfalls, reason)
	}
}

// Failures returns the findings that fail the run. With no gate, only damage does.
func (a *Assessment) Failures(gated bool) []Finding {
	harmless := func(f Finding) bool { return !f.Gates || !gated && !f.Damage() }
	return slices.DeleteFunc(slices.Clone(a.Findings), harmless)
}

// Verdict is the answer of the gate, or of a run that has none.
func (a *Assessment) Verdict(gated bool) profile.Verdict {
	switch {
	case len(a.Failures(gated))+len(a.Unmet) > 0 || ControlFails(a.Run.Control):
		return profile.Fail
	case len(a.Shortfalls) > 0:
		return profile.Unjudged
	}
	return profile.Pass
}

// Overall returns the worst verdict on some runs, and the first run that has it.
func Overall(runs []*Assessment, gated bool) (verdict profile.Verdict, run int) {
	for i, a := range runs {
		if v := a.Verdict(gated); v > verdict {
			verdict = v
			run = i
		}
	}
	return verdict, run
}
