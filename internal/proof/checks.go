package proof

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/profile"
)

// A Problem is why a check does not pass.
type Problem int

// The problems. Those from NonfiniteLogits on fail, and the others leave a check
// unjudged.
const (
	None        Problem = iota
	EndedEarly          // the run did not finish
	NothingSeen         // there were no logits, or no sites
	Missed              // a site has a gap
	NodesUnseen         // the verdict needs the error by node, which could not be measured
	NonfiniteLogits
	Diverged // the mean KL divergence exceeds its limit
	Differs  // logits that had to be identical are not
	BadSite
	Jumped // the error jumps at a node
)

// A Check is one thing that a proof must show.
type Check struct {
	Group, Name string // such as a narrowing and a site
	Problem     Problem
	// Logits or Site is what was checked, if either was.
	Logits *measure.Logits
	Site   *Site
	// Nodes is the error by node behind the logits, if that was measured.
	Nodes *NodeErrors
}

// Verdict returns the check's own verdict.
func (c Check) Verdict() profile.Verdict {
	switch {
	case c.Problem >= NonfiniteLogits:
		return profile.Fail
	case c.Problem != None:
		return profile.Unjudged
	}
	return profile.Pass
}

// Decisive returns the first of the checks with the worst verdict.
func Decisive(checks []Check) Check {
	if len(checks) == 0 {
		return Check{Problem: NothingSeen}
	}
	return slices.MaxFunc(checks, func(a, b Check) int { return cmp.Compare(a.Verdict(), b.Verdict()) })
}

func (f *Facts) check(group string) Check {
	c := Check{Group: group, Name: "coverage"}
	if !f.Complete {
		c.Problem = EndedEarly
	}
	return c
}

func checkLogits(group string, l *measure.Logits, maxKL float64) Check {
	c := Check{Group: group, Name: "logits", Logits: l}
	switch {
	case l.Positions == 0:
		c.Problem = NothingSeen
	case l.Nonfinite+l.BaseNonfinite > 0:
		c.Problem = NonfiniteLogits
	case !l.MeanKL.Within(maxKL):
		c.Problem = Diverged
	}
	return c
}

func checkSites(group string, sites []Site) (checks []Check) {
	for i := range sites {
		c := Check{Group: group, Name: sites[i].Name, Site: &sites[i]}
		switch {
		case c.Site.Worst.Outcome != Holds:
			c.Problem = BadSite
		case c.Site.Gap != "" || c.Site.Checked == 0:
			c.Problem = Missed
		}
		checks = append(checks, c)
	}
	if checks == nil {
		return []Check{{Group: group, Name: "sites", Problem: NothingSeen}}
	}
	return checks
}

// ChecksOf returns what one trial must show. Sites come first, as causes.
func (s *Simulation) ChecksOf(t *Trial) []Check {
	return append(checkSites(t.Name, t.Sites), s.Run.check(t.Name), checkLogits(t.Name, &t.Logits, s.MaxKL))
}

// Checks returns what the simulation must show.
func (s *Simulation) Checks() (checks []Check) {
	for i := range s.Trials {
		checks = append(checks, s.ChecksOf(&s.Trials[i])...)
	}
	return checks
}

// Checks returns what the verification must show.
func (v *Verification) Checks() (checks []Check) {
	for _, p := range v.Passes {
		group := fmt.Sprint("batch ", p.Widest)
		checks = append(append(checks, v.Run.check(group)), checkSites(group, p.Sites)...)
	}
	return checks
}

// Checks returns what the comparison must show.
func (c *Comparison) Checks() []Check {
	const group = "B against A"
	logits := checkLogits(group, &c.Logits, c.MaxKL)
	logits.Nodes = c.Nodes
	switch {
	case logits.Problem != None:
	case c.Exact && !c.Identical():
		logits.Problem = Differs
	case !c.NeedsNodes():
	case c.Nodes.FirstJump() != nil:
		logits.Problem = Jumped
	case c.Nodes == nil || c.Nodes.Gap != "":
		logits.Problem = NodesUnseen
	}
	return []Check{c.A.check(group), logits}
}
