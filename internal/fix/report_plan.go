package fix

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/fix/plan"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
)

// A changeRow is the changes that differ only in their layer.
type changeRow struct {
	tensor, part string
	exponent     int
	layers       []int
}

var layerInName = regexp.MustCompile(`blk\.(\d+)\.`)

// fillPlan says what the plan changes, and what that means for other files.
func (r *Result) fillPlan(d *render.Document) {
	t := render.NewTable("weight", "layers", "part", ">times")
	for _, row := range changeRows(r.Plan.Changes) {
		t.Add(d.Quote(row.tensor), runsOf(row.layers), row.part, fmt.Sprint("2^", row.exponent))
	}
	d.LongTable(t, maxRows)
	var notes []string
	for _, e := range r.Plan.Epsilons {
		notes = append(notes, fmt.Sprintf("%s goes from %g to %g.", d.Quote(e.Key), e.From, e.To))
	}
	for _, c := range r.Plan.Changes {
		if c.Tensor == "output_norm.weight" {
			note := fmt.Sprintf("Embeddings that are not normalized are 2^%d times as large.", c.Exponent)
			notes = append(notes, note)
		}
	}
	rounds := slices.ContainsFunc(r.Plan.Changes, func(c plan.Change) bool { return !c.Exact })
	d.Note(append(notes,
		words.If(r.Plan.Residual != 0, fmt.Sprintf("The residual stream is 2^%d times as large.", r.Plan.Residual)),
		words.If(rounds, "Some of the smallest weights are rounded."),
		"Types and sizes stay, so any llama.cpp runs the file.")...)
	d.Paragraph("Adapters, control vectors and importance matrices that were made for the original "+
		"no longer fit these tensors.",
		words.If(r.Plan.Residual != 0, "Nor does a projector, or a draft model that reads hidden states."))
	d.Paragraph(staleSentence(d.Quote, r.Plan.StaleScales))
}

// staleSentence names the scales by role and layers, or is empty if there are none.
func staleSentence(quote words.Quote, scales []string) string {
	var asChanges []plan.Change
	for _, name := range scales {
		asChanges = append(asChanges, plan.Change{Tensor: name})
	}
	var names []string
	for _, row := range changeRows(asChanges) {
		names = append(names, quote(row.tensor)+words.If(row.layers != nil, " (N = "+runsOf(row.layers)+")"))
	}
	return words.If(names != nil, "These scales stay as they were, since no graph read them, and no longer fit: "+
		words.List(names)+". Calibrate them again for an f8_e4m3 cache, or a kernel that scales its input.")
}

func changeRows(changes []plan.Change) (rows []*changeRow) {
	type key struct {
		tensor, part string
		exponent     int
	}
	known := map[key]*changeRow{}
	for _, c := range changes {
		k := key{layerInName.ReplaceAllString(c.Tensor, "blk.N."), partOf(c), c.Exponent}
		if known[k] == nil {
			known[k] = &changeRow{tensor: k.tensor, part: k.part, exponent: k.exponent}
			rows = append(rows, known[k])
		}
		var layer int
		if _, err := fmt.Sscanf(layerInName.FindString(c.Tensor), "blk.%d.", &layer); err == nil {
			known[k].layers = append(known[k].layers, layer)
		}
	}
	return rows
}

func partOf(c plan.Change) string {
	var parts words.Phrases
	if c.Expert != nil {
		parts = append(parts, fmt.Sprint("expert ", *c.Expert))
	}
	if c.Rows != nil {
		parts = append(parts, fmt.Sprintf("rows %d-%d", c.Rows[0], c.Rows[1]-1))
	}
	if parts == nil {
		return "all"
	}
	return parts.String()
}

// runsOf writes layers as in "0-3, 7".
func runsOf(layers []int) string {
	slices.Sort(layers)
	var runs []string
	for first := 0; first < len(layers); {
		last := first
		for last+1 < len(layers) && layers[last+1] == layers[last]+1 {
			last++
		}
		runs = append(runs, fmt.Sprint(layers[first], words.If(last > first, fmt.Sprint("-", layers[last]))))
		first = last + 1
	}
	return strings.Join(runs, ", ")
}
