package fix

import (
	"path/filepath"

	"github.com/rangeprof/rangeprof/internal/fix/plan"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
	"github.com/rangeprof/rangeprof/reports"
)

type resultJSON struct {
	render.Outcome
	DryRun     bool         `json:"dry_run"`
	Backend    string       `json:"backend,omitempty"`
	Margin     *float64     `json:"margin,omitempty"`
	NotCovered []string     `json:"not_covered"`
	Files      []string     `json:"files"`
	Mended     []tensorJSON `json:"mended"`
	Left       []tensorJSON `json:"left"`
	Remedies   any          `json:"remedies"`
	Plan       *plan.Plan   `json:"plan"`
	Proof      *proofJSON   `json:"proof"`
	Note       string       `json:"note"` // as --format md prints it

	Version string           `json:"version"`
	Model   profile.Model    `json:"model"`
	Engine  profile.Engine   `json:"engine"`
	Prompts []profile.Prompt `json:"prompts"`
}

type tensorJSON struct {
	Site     string        `json:"site"`
	Kind     profile.Kind  `json:"kind"`
	Problem  gate.Problem  `json:"problem"`
	Value    float32       `json:"value"`
	After    *float32      `json:"after,omitempty"`
	Obstacle plan.Obstacle `json:"obstacle,omitempty"`
}

type proofJSON struct {
	Holds       bool            `json:"holds"`
	Logits      *measure.Logits `json:"logits"`
	Embeddings  *Embeddings     `json:"embeddings"`
	Regressions []tensorJSON    `json:"regressions"`
}

// JSON implements [render.Report].
func (r *Result) JSON() any {
	verdict, reason := r.Outcome()
	run := &r.Before.Run
	note, _ := render.Bytes(r, "md") // a document always has that format
	j := resultJSON{
		Outcome: render.NewOutcome(verdict, reason, true), DryRun: r.DryRun, Files: []string{},
		Backend: r.Policy.Backend, Margin: r.Policy.Margin.Top,
		NotCovered: append([]string{}, reports.Unseen(r.Before.Ranges)...),
		Mended:     tensorsJSON(r.mended()), Left: tensorsJSON(r.left()), Remedies: []any{}, Plan: r.Plan,
		Note: string(note), Version: run.Version, Model: run.Model, Engine: run.Engine, Prompts: run.Prompts,
	}
	for _, path := range r.Files {
		j.Files = append(j.Files, filepath.Base(path))
	}
	for i, f := range r.mended() {
		if after := r.columnAfter(f); after != nil {
			j.Mended[i].After = &after.MaxAbs
		}
	}
	for i, f := range r.left() {
		j.Left[i].Obstacle = r.obstacleTo(f)
	}
	if len(j.Left) > 0 {
		j.Remedies = r.Current.OtherRemediesJSON()
	}
	if p := r.Proof; p != nil {
		j.Proof = &proofJSON{
			Holds:       p.holds(),
			Logits:      render.NullIf(p.Logits.Positions == 0, p.Logits),
			Embeddings:  render.NullIf(p.Embeddings.Columns == 0, p.Embeddings),
			Regressions: tensorsJSON(p.Regressions),
		}
	}
	return j
}

func tensorsJSON(findings []gate.Finding) []tensorJSON {
	list := []tensorJSON{}
	for _, f := range findings {
		list = append(list, tensorJSON{Site: f.Site.Name, Kind: f.Kind, Problem: f.Problem, Value: f.MaxAbs})
	}
	return list
}
