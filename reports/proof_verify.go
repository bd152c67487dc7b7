package reports

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/proof"
)

// failingSites is how many are shown for each batch size. Three such tables fit
// a comment on GitHub.
const failingSites = 60

// Verified returns the report of a verification.
func Verified(v *proof.Verification) *Proof {
	var widths []string
	for _, p := range slices.Backward(v.Passes) {
		widths = append(widths, fmt.Sprint(p.Widest))
	}
	return &Proof{
		name: "verify", checks: v.Checks(), body: func(l *sheet) { layVerification(l, v) },
		title:  func(l *sheet) { l.proofTitle(v.Run, verifiedDevices(l, v)) },
		passed: fmt.Sprintf("every product and attention is within its limit, in batches of up to %s tokens", strings.Join(slices.Compact(widths), ", ")),
		result: func(verdict jsonVerdict) any {
			return struct {
				jsonVerdict
				*proof.Verification
			}{verdict, v}
		},
	}
}

// verifiedDevices names the devices that ran the sites.
func verifiedDevices(l *sheet, v *proof.Verification) string {
	var devices []string
	for _, p := range v.Passes {
		for _, s := range p.Sites {
			if !slices.Contains(devices, l.quote(s.Device)) {
				devices = append(devices, l.quote(s.Device))
			}
		}
	}
	return strings.Join(devices, ", ")
}

func layVerification(l *sheet, v *proof.Verification) {
	var remarks []string
	passes := newTable(">batch", ">sites", ">columns", ">failing", "worst site", ">NMSE", ">limit")
	for _, p := range v.Passes {
		var columns int64
		for _, s := range p.Sites {
			columns += s.Checked
		}
		for _, s := range proof.Ranked(p.Sites)[:min(1, len(p.Sites))] {
			passes.add(fmt.Sprint(p.Batch), fmt.Sprint(len(p.Sites)), fmt.Sprint(columns), fmt.Sprint(len(proof.Failing(p.Sites))),
				l.quote(s.Name), columnNMSE(s.Worst), measured(s.Worst.Limit, 0))
		}
		if p.Repeated {
			remarks = append(remarks, fmt.Sprintf("The prompt was repeated to fill batches of up to %d.", p.Widest))
		}
		if p.Widest < p.Batch {
			remarks = append(remarks, fmt.Sprintf("No batch reached %d tokens, which the context has no room for.", p.Batch))
		}
	}
	l.show(passes, len(passes.rows))
	legend := fmt.Sprintf("NMSE is the worst column's. Its limit is %s, or four times what rounding it must cost. "+
		"In a batch that meets that on average, one column may be off by up to 16 times more.", exact(v.MaxNMSE))
	l.say(append([]string{legend}, remarks...)...)
	for _, p := range v.Passes {
		layFailing(l, p)
	}
	if len(v.Cases) > 0 {
		l.say("The same shapes for test-backend-ops, whose own values are small and random:")
		var lines []string
		for _, c := range v.Cases {
			lines = append(lines, fmt.Sprintf("%s at batch %d%s: %s", l.quote(c.Site), c.Batch, nonzero(len(c.File), ", saved as "+l.quote(c.File)), l.quote(c.Test)))
		}
		l.list(lines)
	}
	l.showEntries(v.Run, l.sideEntries(v.Run))
}

// layFailing lists a pass's failing sites. Of those that were given NaN it has only
// the first, since the rest follow from that.
func layFailing(l *sheet, p proof.Pass) {
	t := newTable(fmt.Sprint("batch ", p.Batch), "result", "type", "shape", ">columns", ">max_abs", ">NMSE", ">limit", "where")
	spoiled := 0
	for _, s := range proof.Failing(p.Sites) {
		c := s.Worst
		if c.Outcome == proof.HasUnrepairedFault {
			if spoiled++; spoiled > 1 {
				continue
			}
		}
		shape := strings.ReplaceAll(strings.Trim(fmt.Sprint(s.Shape), "[]"), " ", "x")
		size := magnitude(c.MaxAbs)
		if c.ResultMaxAbs > c.MaxAbs && c.Outcome > proof.Wrong {
			size += " to " + magnitude(c.ResultMaxAbs)
		}
		t.add(l.quote(s.Name), outcomeWords[c.Outcome], l.quote(s.Type), shape, fmt.Sprint(c.Columns), size, columnNMSE(c), measured(c.Limit, 0), tokenAt(c.Place))
	}
	l.show(t, failingSites)
	l.say(nonzero(max(0, spoiled-1), fmt.Sprintf("NaN or inf went on to reach %s.", count(spoiled-1, "more site"))))
}
