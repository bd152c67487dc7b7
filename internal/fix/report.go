package fix

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/fix/plan"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
	"github.com/rangeprof/rangeprof/reports"
)

// maxRows is how many rows of a table are pasted.
const maxRows = 20

// Outcome passes if nothing is left out of range, and otherwise names the first thing that is.
func (r *Result) Outcome() (profile.Verdict, string) {
	left := r.left()
	if len(left) == 0 {
		return profile.Pass, ""
	}
	what := "left out of range: " + subject(render.Plain, left[0]) + words.AndMore(len(left)-1, "tensor")
	return profile.Fail, strings.Join(words.Present(what, r.refusal(render.Plain)), "; nothing was written, since ")
}

// Fill implements [render.Report]. In Markdown it is a note for the model's card.
func (r *Result) Fill(d *render.Document) {
	run := &r.Before.Run
	d.Title = "rangeprof fix"
	d.Heading(d.Quote(words.Model(run.Model, "")), words.Count(run.Tokens, "token"))
	d.Paragraph(r.answer(d))
	if r.Files != nil {
		d.Note(r.Proof.sentence())
	} else if r.Proof != nil && r.Proof.mayBeNoise() {
		d.Note(r.noiseAdvice())
	}
	d.LongTable(r.mendedTable(d.Quote), maxRows)
	if len(r.left()) > 0 {
		d.LongTable(r.leftTable(d.Quote), maxRows)
		d.Note(r.obstacles()...)
		r.Current.FillOtherRemedies(d) // which say what is not covered
	} else if unseen := reports.Unseen(r.Before.Ranges); len(unseen) > 0 {
		d.Note("Not covered: " + words.List(unseen) + ".")
	}
	if r.Files != nil || r.DryRun && r.Plan != nil && len(r.Plan.Changes) > 0 {
		r.fillPlan(d)
	}
	fingerprint := d.Quote.Labelled("fingerprint", words.ShortHash(run.Model.Fingerprint))
	d.Fields(
		render.Field{Label: "original", Phrases: words.Present(d.Quote(run.Model.File), fingerprint)},
		render.Field{Label: "engine", Phrases: d.Quote.Engine(run.Engine)},
		render.Field{Label: "prompts", Phrases: d.Quote.Prompts(run.Prompts)},
		render.Field{Label: "run", Phrases: words.Present(d.Quote.Labelled("rangeprof", run.Version))},
	)
}

func (r *Result) answer(d *render.Document) string {
	mended := words.Count(len(r.mended()), "tensor")
	left := "none"
	if len(r.left()) > 0 {
		left = words.Count(len(r.left()), "tensor")
	}
	limits := r.limits(d.Quote)
	switch {
	case len(failures(r.Before)) == 0:
		return fmt.Sprintf("%s: every tensor is in %s, so no file is needed.", d.Strong("NOTHING TO MEND"), limits)
	case r.Files != nil:
		return fmt.Sprintf("%s: %s brings %s into %s, and leaves %s out.",
			d.Strong(words.If(len(r.left()) > 0, "PARTLY ")+"MENDED"), d.Quote(filepath.Base(r.Files[0])),
			mended, limits, left)
	case r.DryRun && len(r.mended()) > 0:
		return fmt.Sprintf("%s: it would bring %s into %s, and leave %s out. Nothing is written or proved yet.",
			d.Strong("PLAN"), mended, limits, left)
	}
	return fmt.Sprintf("%s: nothing was written, since %s.", d.Strong("NOT MENDED"), r.refusal(d.Quote))
}

// limits names the range, which says nothing of other backends if it is one's own.
func (r *Result) limits(quote words.Quote) string {
	var flags []string
	if r.Policy.Backend != "" {
		flags = append(flags, "--backend", r.Policy.Backend)
	}
	if margin := r.Policy.Margin.Top; margin != nil {
		flags = append(flags, "--margin", fmt.Sprint(*margin))
	}
	return "range" + words.If(flags != nil, " for "+quote(strings.Join(flags, " ")))
}

// refusal says why there is no new file, though something is out of range. It is empty if there is, or would be, one.
func (r *Result) refusal(quote words.Quote) string {
	switch p := r.Proof; {
	case r.Files != nil, r.DryRun && len(r.mended()) > 0:
		return ""
	case r.Plan == nil:
		return "the run went wrong in a way that hides the true logits; rangeprof MODEL says where"
	case p == nil:
		return "no exact rescaling brings anything into range"
	case p.GraphError != nil:
		return p.GraphError.Error()
	case !(p.Embeddings.NMSE <= maxNMSE):
		return fmt.Sprintf("the new embeddings have an NMSE of %s, which exceeds %s",
			figure(p.Embeddings.NMSE), words.Exact(maxNMSE))
	case !p.logitsAgree():
		return fmt.Sprintf("the new logits have a mean KL divergence of %s, which exceeds %s",
			figure(p.Logits.MeanKL), words.Exact(maxKL))
	case len(p.Regressions) > 0:
		return subject(quote, p.Regressions[0]) + " fitted, and would no longer"
	}
	return "the new file brought nothing into range"
}

// noiseAdvice is for a draft whose logits moved. Where the engine rounds activations, the least change
// to how it does grows into as much as that rounding costs anyway.
func (r *Result) noiseAdvice() string {
	run := &r.Before.Run
	isQuantized := func(s profile.Site) bool {
		return s.HasWeight() && !slices.Contains([]string{"f32", "f16", "bf16"}, s.WeightType)
	}
	switch {
	case slices.ContainsFunc(run.Sites, isQuantized):
		return "Rounding alone can do that to a quantized model. " + fixTheSource
	case len(run.Engine.Devices) > 1:
		return "Rounding alone can do that on a GPU. Try --device none."
	}
	return ""
}

const fixTheSource = "Fix the F16, BF16 or F32 model, and quantize the result."

// figure writes a KL divergence or an NMSE, which have the same limit.
func figure(f measure.Figure) string {
	v := float64(f)
	if math.IsNaN(v) || math.IsInf(v, 0) {
		return "NaN"
	}
	return words.NMSE(v, maxKL)
}

func (p *Proof) sentence() string {
	positions := words.Count(p.Logits.Positions, "position")
	switch {
	case p.Logits.Positions == 0:
		return fmt.Sprintf("Its embeddings differ from the original's by an NMSE of %s, over %s.",
			figure(p.Embeddings.NMSE), words.Count(p.Embeddings.Columns, "column"))
	case p.Logits.Differing == 0:
		return "Its logits are the original's, bit for bit, at all " + positions + "."
	}
	return fmt.Sprintf("Its logits differ from the original's by a mean KL divergence of %s, over %s.",
		figure(p.Logits.MeanKL), positions)
}

// subject names what a finding is about.
func subject(quote words.Quote, f gate.Finding) string {
	if f.Kind == "" {
		return quote.Site(f.Site.Name)
	}
	return fmt.Sprintf("the %s of %s", quote.Kind(f.Kind), quote.Site(f.Site.Name))
}

func worstCells(quote words.Quote, group []gate.Finding, worst gate.Finding) []string {
	kind := words.If(worst.Problem == gate.Below, "tiny ") + quote.Kind(worst.Kind)
	value := words.Magnitude(worst.MaxAbs)
	if worst.Problem == gate.Nonfinite {
		value = "NaN or inf"
	}
	return []string{cmp.Or(kind, "fault"), fmt.Sprint(len(group)), quote.Site(worst.Site.Name), value}
}

// mendedTable has the worst of each kind at each edge.
func (r *Result) mendedTable(quote words.Quote) render.Table {
	t := render.NewTable("mended", ">tensors", "worst", ">before")
	if r.Files != nil {
		t.AddColumn("after", true)
	}
	for _, group := range r.grouped(r.mended()) {
		worst := slices.MaxFunc(group, compareSeverity)
		cells := worstCells(quote, group, worst)
		if after := r.columnAfter(worst); after != nil {
			cells = append(cells, words.If(after.Bound, "≤")+words.Magnitude(after.MaxAbs))
		} else if r.Files != nil {
			cells = append(cells, "")
		}
		t.Add(cells...)
	}
	return t
}

// grouped sorts findings by their kind, their edge and their obstacle.
func (r *Result) grouped(findings []gate.Finding) (groups [][]gate.Finding) {
	for _, f := range findings {
		alike := func(group []gate.Finding) bool {
			return group[0].Kind == f.Kind && group[0].Problem == f.Problem && r.obstacleTo(group[0]) == r.obstacleTo(f)
		}
		if i := slices.IndexFunc(groups, alike); i >= 0 {
			groups[i] = append(groups[i], f)
		} else {
			groups = append(groups, []gate.Finding{f})
		}
	}
	return groups
}

func compareSeverity(a, b gate.Finding) int {
	if a.Problem == gate.Below {
		return cmp.Compare(b.MaxAbs, a.MaxAbs)
	}
	return cmp.Compare(a.MaxAbs, b.MaxAbs)
}

// leftTable has the worst of each kind at each edge, for each obstacle.
func (r *Result) leftTable(quote words.Quote) render.Table {
	t := render.NewTable("left", ">tensors", "worst", ">value")
	explained := len(words.Present(r.obstacles()...)) > 0
	if explained {
		t.AddColumn("because of", false)
	}
	for _, group := range r.grouped(r.left()) {
		worst := slices.MaxFunc(group, compareSeverity)
		cells := worstCells(quote, group, worst)
		if explained {
			cells = append(cells, obstacleWords[r.obstacleTo(worst)].short)
		}
		t.Add(cells...)
	}
	return t
}

var obstacleWords = map[plan.Obstacle]struct{ short, long string }{
	plan.Scales: {"a weight's type", "A weight's type cannot hold the factor exactly. " + fixTheSource},
	plan.Projector: {"the projector",
		"It takes a smaller residual stream, which a projector's embeddings would no longer fit. " +
			"Give --text-only if you will use none."},
	plan.Unread: {"unread matrices",
		"The model has matrices that no graph read, such as a draft head's, so what they may read must stay."},
	plan.CacheType: {"the cache's type",
		"The cache's type is too coarse for it, and a power of two scales an outlier's neighbours with it."},
	plan.OtherEdge: {"another tensor", "Any rescaling that mends it pushes another tensor out of range."},
	plan.Operation: {"an operation",
		"An operation such as a softmax, a clamp or an activation function fixes its scale."},
	plan.Effort: {"the search", "There are too many plans to try them all. With --backend there are fewer."},
}

// obstacles explains each obstacle that is in the table.
func (r *Result) obstacles() (sentences []string) {
	for _, f := range r.left() {
		if long := obstacleWords[r.obstacleTo(f)].long; !slices.Contains(sentences, long) {
			sentences = append(sentences, long)
		}
	}
	return sentences
}
