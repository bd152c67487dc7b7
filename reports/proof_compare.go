package reports

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/profile"
)

// Compared returns the report of a comparison.
func Compared(c *proof.Comparison) *Proof {
	passed := "every logit is finite, and the mean KL divergence is within " + exact(c.MaxKL)
	if c.Identical() {
		passed = "every logit is finite, and has the same bits on both sides"
	}
	return &Proof{
		name: "compare", checks: c.Checks(), maxKL: c.MaxKL, base: "A", passed: passed, body: func(l *sheet) { layComparison(l, c) },
		title: func(l *sheet) { l.proofTitle(c.A.Facts, "B has "+l.quote(strings.Join(c.Changes, " "))) },
		result: func(v jsonVerdict) any {
			return struct {
				jsonVerdict
				Identical bool  `json:"bit_identical"`
				SameText  *bool `json:"same_text"`
				*proof.Comparison
			}{v, c.Identical(), unless(c.Greedy.Tokens == 0, c.SameText()), c}
		},
	}
}

func layComparison(l *sheet, c *proof.Comparison) {
	a, b := l.sideEntries(c.A.Facts), l.sideEntries(c.B.Facts)
	entries := sharedOrApart(a, b)
	logits := logitTable([]string{">positions"})
	logits.add(append([]string{fmt.Sprint(c.Logits.Positions)}, logitCells(c.Logits, c.MaxKL)...)...)
	l.show(logits, 1)
	l.say(sameBits(c), sameText(l, c.Greedy), firstNode(l, c.Trace),
		map[bool]string{true: "Only the second half of each whole chunk was scored."}[c.SecondHalf])

	speeds, cold := newTable("tokens/s, no hook", ">A", ">B", ">B/A"), false
	for _, row := range []struct {
		name string
		a, b proof.Speed
	}{{"prompt", c.A.Prompt, c.B.Prompt}, {"generated", c.A.Generated, c.B.Generated}} {
		if row.a.Seconds > 0 && row.b.Seconds > 0 {
			a, b := float64(row.a.Tokens)/row.a.Seconds, float64(row.b.Tokens)/row.b.Seconds
			speeds.add(row.name+map[bool]string{true: " (cold)"}[row.a.Cold], rounded(a, 3), rounded(b, 3), rounded(b/a, 3))
			cold = cold || row.a.Cold
		}
	}
	l.show(speeds, len(speeds.rows))
	l.say(map[bool]string{true: "A cold speed includes warming up. With two batches or more, the first is left out."}[cold])
	l.showEntries(c.A.Facts, entries)
}

// sharedOrApart gives an entry once if both sides have it alike.
func sharedOrApart(a, b []entry) (entries []entry) {
	for i, e := range a {
		if slices.Equal(e.phrases, b[i].phrases) {
			entries = append(entries, e)
		} else {
			entries = append(entries, entry{"A " + e.label, e.phrases}, entry{"B " + e.label, b[i].phrases})
		}
	}
	return entries
}

func sameBits(c *proof.Comparison) string {
	if c.Identical() {
		return "The logits are bit-identical."
	}
	return fmt.Sprintf("The logits differ at %d of %s.", c.Logits.Differing, count(c.Logits.Positions, "position"))
}

func sameText(l *sheet, g proof.Greedy) string {
	switch {
	case g.Tokens == 0:
		return "No greedy text was generated."
	case g.Split == nil:
		return fmt.Sprintf("Greedy text is byte-identical over %s.", count(g.Tokens, "token"))
	}
	choices := fmt.Sprintf(": A has %s and B has %s", l.quote(strconv.Quote(g.A)), l.quote(strconv.Quote(g.B)))
	return fmt.Sprintf("Greedy text parts at %s, after %s alike%s.", tokenAt(*g.Split), count(g.Tokens-1, "token"), nonzero(len(g.A+g.B), choices))
}

func firstNode(l *sheet, t *proof.Trace) string {
	if t == nil {
		return ""
	}
	unmatched := nonzero(t.Unmatched, fmt.Sprintf(", and %d that B has no match for", t.Unmatched))
	if t.Node == "" {
		return fmt.Sprintf("Run one at a time, no node differs (%d were alike%s). The cause may be fusion, which that undoes, "+
			"or a kernel whose result varies.", t.Same, unmatched)
	}
	about := []string{l.quote(t.Op)}
	if t.Layer != profile.None && !strings.Contains(t.Node, "blk.") {
		about = append(about, fmt.Sprint("layer ", t.Layer))
	}
	if t.Devices[0] != t.Devices[1] {
		about = append(about, l.quote(t.Devices[0])+" against "+l.quote(t.Devices[1]))
	}
	return fmt.Sprintf("The first node that differs is %s (%s), in a batch of %d from %s, after %s alike%s.",
		l.quote(t.Node), strings.Join(about, ", "), t.Tokens, tokenAt(t.Place), count(t.Same, "node"), unmatched)
}
