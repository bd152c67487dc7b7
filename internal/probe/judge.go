package probe

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// counts are what a verdict on a table is made from.
type counts struct {
	ran, bad, failed int
	ranNothing       []string // the targets that ran nothing
}

func count[Item, Result any](t *Table[Item, Result], judge func(Item, Result) (_ Outcome, good bool)) (c counts) {
	for i, target := range t.Targets {
		before := c.ran + c.failed
		for item, result := range t.Of(i) {
			outcome, good := judge(item, result)
			switch {
			case outcome == Failed:
				c.failed++
			case outcome.Ran():
				c.ran++
				if !good {
					c.bad++
				}
			}
		}
		if c.ran+c.failed == before {
			c.ranNothing = append(c.ranNothing, target.Name)
		}
	}
	return c
}

// verdict fails on any bad result, and otherwise passes only if every
// target ran something and nothing crashed.
func (c counts) verdict(noun, bad string) (profile.Verdict, string) {
	switch {
	case c.bad > 0:
		return profile.Fail, fmt.Sprintf("%d of %d %s %s", c.bad, c.ran, noun, bad)
	case c.failed > 0:
		return profile.Unjudged, fmt.Sprintf("%d of %d %s could not be run; --verbose shows the log",
			c.failed, c.failed+c.ran, noun)
	case c.ran == 0:
		return profile.Unjudged, fmt.Sprintf("nothing was probed, since none of these %s is supported", noun)
	case c.ranNothing != nil:
		return profile.Unjudged, fmt.Sprintf("nothing was probed on %s, which supports none of these %s",
			c.ranNothing[0], noun)
	}
	return profile.Pass, ""
}

// Named says whether the user chose the ops and the weight types by name, and did
// not just take whatever a device has.
type Named struct{ Ops, Types bool }

// missed says which name a target ran no kernel for, or is empty.
func (n Named) missed(t *Table[Kernel, Window]) string {
	for i, target := range t.Targets {
		ran := map[string]bool{}
		for k, w := range t.Of(i) {
			note := func(name string) { ran[name] = ran[name] || w.Outcome.Ran() }
			if n.Ops {
				note(string(k.Op))
			}
			if n.Types && k.Op.IsMatmul() {
				note(k.Type.String())
			}
		}
		for _, name := range slices.Sorted(maps.Keys(ran)) {
			if !ran[name] {
				return fmt.Sprintf("%s was not probed on %s, which has no kernel for it; "+
					"leave it out of --ops or --types", name, target.Name)
			}
		}
	}
	return ""
}

// JudgeWindows checks that every kernel that ran covers a window, and passes only if each
// op and type that was named ran. With no window to expect, only a kernel that is
// right at no magnitude fails. Unless the verdict is Pass, the reason says why.
func JudgeWindows(t *Table[Kernel, Window], expect *profile.Window, named Named) (_ profile.Verdict, reason string) {
	if expect == nil {
		c := count(t, func(_ Kernel, w Window) (Outcome, bool) { return w.Outcome, w.Outcome == Holds })
		return c.verdict("kernels", "are wrong at every magnitude")
	}
	onlyAttention := slices.ContainsFunc(t.Items, func(k Kernel) bool { return k.Op.IsMatmul() })
	c := count(t, func(k Kernel, w Window) (Outcome, bool) {
		if k.Op.IsMatmul() && w.Outcome.Ran() && !w.Covers(*expect) {
			onlyAttention = false
		}
		return w.Outcome, w.Covers(*expect)
	})
	bad := "do not cover the window of " + expect.Name()
	if onlyAttention {
		bad += "; all are attention's, which --ops dense,routed leaves out"
	}
	return named.verdict(t, c, bad)
}

// JudgeNaN checks that a NaN comes out of every kernel that ran, and passes only if each op
// and type that was named ran.
func JudgeNaN(t *Table[Kernel, Window], named Named) (_ profile.Verdict, reason string) {
	c := count(t, func(_ Kernel, w Window) (Outcome, bool) { return w.Outcome, !w.LosesNaN })
	return named.verdict(t, c, "turn a NaN into a finite result")
}

// verdict is that of a gate on kernels.
func (n Named) verdict(t *Table[Kernel, Window], c counts, bad string) (profile.Verdict, string) {
	verdict, reason := c.verdict("kernels", bad)
	missed := n.missed(t)
	if verdict == profile.Pass && missed != "" {
		return profile.Unjudged, missed
	}
	return verdict, reason
}

// JudgeSweep says only whether a sweep ran: it is meant to cross the edges.
func JudgeSweep(t *Table[Case, Score]) (_ profile.Verdict, reason string) {
	c := count(t, func(_ Case, s Score) (Outcome, bool) { return s.Outcome, true })
	c.ranNothing = nil // the engine has types that our kernel lacks
	return c.verdict("matmuls", "")
}

// JudgeReplays fails if a saved matmul exceeds its limit anywhere.
func JudgeReplays(t *Table[Replay, Score]) (_ profile.Verdict, reason string) {
	c := count(t, func(_ Replay, s Score) (Outcome, bool) { return s.Outcome, s.Outcome == Holds })
	verdict, reason := c.verdict("matmuls", "are wrong or not finite")
	for i, scores := range t.Results {
		if verdict == profile.Pass && !slices.ContainsFunc(scores, func(s Score) bool { return s.Outcome.Ran() }) {
			return profile.Unjudged, fmt.Sprintf("no device supports the matmul in %s", filepath.Base(t.Items[i].Path))
		}
	}
	return verdict, reason
}
