package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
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
		name: "verify", checks: v.Checks(), body: func(d *render.Document) { addVerification(d, v) },
		title: func(d *render.Document) { addTitle(d, v.Run, buildOf(d, v.Run), verifiedDevices(d, v)) },
		passed: fmt.Sprintf("every matmul and attention is within its limit, in batches of up to %s tokens",
			strings.Join(slices.Compact(widths), ", ")),
		result: func(verdict render.Outcome) any {
			return struct {
				render.Outcome
				*proof.Verification
			}{verdict, v}
		},
	}
}

// verifiedDevices names the devices that ran the sites.
func verifiedDevices(d *render.Document, v *proof.Verification) string {
	var devices []string
	for _, p := range v.Passes {
		for _, s := range p.Sites {
			if !slices.Contains(devices, d.Quote(s.Device)) {
				devices = append(devices, d.Quote(s.Device))
			}
		}
	}
	return strings.Join(devices, ", ")
}

func addVerification(d *render.Document, v *proof.Verification) {
	var remarks []string
	passes := render.NewTable(">batch", ">sites", ">columns", ">failing", "worst site", ">NMSE", ">limit")
	for _, p := range v.Passes {
		var columns int64
		for _, s := range p.Sites {
			columns += s.Checked
		}
		for _, s := range proof.Ranked(p.Sites)[:min(1, len(p.Sites))] {
			failing := len(proof.Failing(p.Sites))
			passes.Add(fmt.Sprint(p.Widest), fmt.Sprint(len(p.Sites)), fmt.Sprint(columns), fmt.Sprint(failing),
				d.Quote.Site(s.Name), columnNMSE(s.Worst), measured(s.Worst.Limit, 0))
		}
		if p.Repeated {
			remarks = append(remarks, fmt.Sprintf("The prompt was repeated to fill batches of up to %d.", p.Widest))
		}
		if p.Widest < p.Batch {
			remarks = append(remarks,
				fmt.Sprintf("No batch reached %d tokens, which the context has no room for.", p.Batch))
		}
	}
	d.Table(passes)
	legend := fmt.Sprintf("NMSE is the worst column's. Its limit is %s, or four times the unavoidable rounding error. "+
		"In a batch that meets that on average, one column may be off by up to 16 times more.", words.Exact(v.MaxNMSE))
	d.Paragraph(append([]string{legend}, remarks...)...)
	for _, p := range v.Passes {
		addFailing(d, p)
	}
	if len(v.Cases) > 0 {
		d.Paragraph("The same shapes for test-backend-ops, whose own values are small and random:")
		var lines []string
		for _, c := range v.Cases {
			saved := words.If(c.File != "", ", saved as "+d.Quote(c.File))
			lines = append(lines,
				fmt.Sprintf("%s at batch %d%s: %s", d.Quote.Site(c.Site), c.Widest, saved, d.Quote(c.Test)))
		}
		d.List(lines...)
	}
	addProvenance(d, v.Run, sideFields(d.Quote, v.Run))
}

// addFailing lists a pass's failing sites. Of those that were given NaN it has only
// the first, since the rest follow from that.
func addFailing(d *render.Document, p proof.Pass) {
	t := render.NewTable(fmt.Sprint("batch ", p.Widest), "result", "type", "shape",
		">columns", ">max_abs", ">NMSE", ">limit", "where")
	givenNaN := 0
	for _, s := range proof.Failing(p.Sites) {
		c := s.Worst
		if c.Outcome == proof.NoReference {
			givenNaN++
			if givenNaN > 1 {
				continue
			}
		}
		shape := strings.ReplaceAll(strings.Trim(fmt.Sprint(s.Shape), "[]"), " ", "x")
		size := words.Magnitude(c.MaxAbs)
		if c.ResultMaxAbs > c.MaxAbs && c.Outcome > proof.Wrong {
			size += " to " + words.Magnitude(c.ResultMaxAbs)
		}
		t.Add(d.Quote.Site(s.Name), outcomeWords[c.Outcome], d.Quote(s.Type), shape,
			fmt.Sprint(c.Columns), size, columnNMSE(c), measured(c.Limit, 0), tokenAt(c.Place))
	}
	d.LongTable(t, failingSites)
	if givenNaN > 1 {
		d.Paragraph(fmt.Sprintf("NaN or inf went on to reach %s.", words.Count(givenNaN-1, "more site")))
	}
}
