package reports

import (
	"math"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// Magnitudes are widened to float64, so that a reader who compares one with an
// edge gets the answer that the gate got.
type (
	jsonReport struct {
		render.Outcome
		Window      render.Window    `json:"window"`
		Runs        []jsonRun        `json:"runs"`
		Rows        []jsonRow        `json:"rows"`
		Findings    []jsonFinding    `json:"findings"`
		Predictions []jsonPrediction `json:"predictions"`
		Remedies    []jsonRemedy     `json:"remedies"`
		Uncovered   []string         `json:"backends_not_covered"`
		Warning     string           `json:"warning,omitempty"`
	}
	jsonRun struct {
		Model         string            `json:"model"`
		Profile       string            `json:"profile"`
		OnModel       jsonModelVerdict  `json:"model_verdict"`
		Tokens        int64             `json:"tokens"`
		Complete      bool              `json:"complete"`
		Shortfalls    []string          `json:"shortfalls"`
		Synthetic     bool              `json:"synthetic"`
		Windows       []jsonJudgement   `json:"windows"`
		Prescales     *jsonPrescales    `json:"prescales"`
		TokensPlanned int64             `json:"tokens_planned"`
		ChunksDone    int               `json:"chunks_done"`
		ChunksPlanned int               `json:"chunks_planned"`
		Prompts       int               `json:"prompts"`
		PromptsSHA256 string            `json:"prompts_sha256"`
		Images        []profile.Image   `json:"images,omitempty"`
		Sites         int               `json:"sites"`
		Products      map[string]int64  `json:"products"`
		Gaps          []profile.Gap     `json:"gaps"`
		Kinds         []profile.Kind    `json:"kinds"`
		Gated         []profile.Kind    `json:"gated"`
		Unmet         []string          `json:"unmet,omitempty"`
		Estimates     []jsonEstimate    `json:"estimates,omitempty"`
		Experts       int               `json:"experts"`
		Unreached     int               `json:"experts_unreached"`
		Unused        []string          `json:"unused,omitempty"`
		ZeroWeights   []string          `json:"zero_weights,omitempty"`
		Flushed       map[string]int64  `json:"flushed,omitempty"`
		FirstChunks   int               `json:"first_chunks,omitempty"`
		BuiltInText   int               `json:"built_in_text,omitempty"`
		CutAt         int               `json:"cut_at,omitempty"`
		Program       *profile.Program  `json:"program,omitempty"`
		Uncomputed    map[string]int64  `json:"uncomputed,omitempty"`
		WarmupTokens  int64             `json:"warmup_tokens,omitempty"`
		Control       *profile.Control  `json:"control,omitempty"`
		Reduction     profile.Reduction `json:"reduction"`
		Version       string            `json:"version"`
		Weights       profile.Model     `json:"weights"`
		Engine        profile.Engine    `json:"engine"`
		Settings      profile.Settings  `json:"settings"`
		LoadSeconds   float64           `json:"load_seconds"`
		Seconds       float64           `json:"seconds"`
	}
	jsonJudgement struct {
		render.Window
		Verdict   *string `json:"verdict"`
		Below     int64   `json:"below"`
		Above     int64   `json:"above"`
		Nonfinite int64   `json:"nonfinite"`
	}
	jsonPrescales struct {
		Min *float64 `json:"min"`
		Max *float64 `json:"max"`
	}
	jsonRow struct {
		Run       int          `json:"run"`
		Model     string       `json:"model"`
		Kind      profile.Kind `json:"kind"`
		Roles     []string     `json:"roles"`
		By        profile.By   `json:"by,omitempty"`
		Group     *string      `json:"group,omitempty"`
		Bounds    int64        `json:"bounds,omitempty"`
		Clamped   int64        `json:"clamped,omitempty"`
		Columns   int64        `json:"columns"`
		Zero      int64        `json:"zero"`
		Nonfinite int64        `json:"nonfinite"`
		Below     int64        `json:"below"`
		Above     int64        `json:"above"`
		Min       *float64     `json:"min"`
		P1        *float64     `json:"p1"`
		P50       *float64     `json:"p50"`
		P99       *float64     `json:"p99"`
		Max       *float64     `json:"max"`
		Where     *jsonColumn  `json:"where"`
		// Layers counts those that peak in the channel of Where, if they are many.
		Layers  int  `json:"layers_in_channel,omitempty"`
		Massive bool `json:"massive,omitempty"`
	}
	jsonColumn struct {
		Site     string  `json:"site"`
		Expert   *int32  `json:"expert"`
		Prompt   int32   `json:"prompt"`
		Position *int32  `json:"position"`
		Text     *string `json:"text,omitempty"`
		Head     *int32  `json:"head,omitempty"`
		Bound    bool    `json:"bound,omitempty"`
		Image    *int    `json:"image,omitempty"`
		Slice    *int    `json:"slice,omitempty"`
		jsonChannel
	}
	jsonFinding struct {
		Run     int           `json:"run"`
		Problem gate.Problem  `json:"problem"`
		Kind    *profile.Kind `json:"kind"`
		*jsonColumn
		Value      float64  `json:"value"`
		Edge       float64  `json:"edge,omitempty"`
		Columns    int64    `json:"columns,omitempty"`
		NMSE       float64  `json:"nmse,omitempty"`
		Gates      bool     `json:"gates"`
		SharedWith []string `json:"shared_with,omitempty"`
		*jsonLoss
		*jsonFault
	}
	jsonLoss struct {
		Type  string  `json:"cache_type"`
		Error float64 `json:"error"`
		Limit float64 `json:"error_limit"`
	}
	jsonFault struct {
		Op           string        `json:"op"`
		Device       string        `json:"device"`
		Layer        *int32        `json:"layer"`
		Cause        profile.Cause `json:"cause"`
		InputsFinite bool          `json:"inputs_finite"`
		InputMax     float64       `json:"input_max"`
		Weight       string        `json:"weight,omitempty"`
		Repaired     bool          `json:"repaired"`
	}
	jsonPrediction struct {
		Run     int          `json:"run"`
		Backend string       `json:"backend"`
		Kind    profile.Kind `json:"kind"`
		*jsonColumn
		Value  float64 `json:"value"`
		Limit  float64 `json:"limit"`
		When   string  `json:"when"`
		Tested bool    `json:"tested"`
	}
)

// JSON is the summary for programs. It leaves out no finding.
func (s *Summary) JSON() any {
	report := jsonReport{
		Window: render.WindowJSON(s.windows[s.main]), Runs: []jsonRun{}, Rows: []jsonRow{}, Findings: []jsonFinding{},
	}
	report.Predictions = []jsonPrediction{}
	report.Remedies = []jsonRemedy{}
	report.Warning = s.mixedBuilds(render.Plain)
	for _, name := range gate.UncoveredBackends {
		report.Uncovered = append(report.Uncovered, strings.ToLower(name))
	}
	verdict, reason := s.Outcome()
	report.Outcome = render.NewOutcome(verdict, reason, s.Gated)
	for i := range s.runs {
		run := &s.runs[i]
		w := s.wording(i, render.Plain)
		report.Runs = append(report.Runs, run.json())
		report.Runs[i].OnModel = w.verdictJSON()
		report.Remedies = append(report.Remedies, w.remediesJSON(i)...)
		for _, row := range run.Grouped {
			report.Rows = append(report.Rows, w.rowJSON(i, row))
		}
		for _, f := range run.Findings {
			report.Findings = append(report.Findings, run.findingJSON(i, f))
		}
		for _, b := range gate.Backends {
			for _, p := range b.Predict(run.Ranges) {
				report.Predictions = append(report.Predictions, jsonPrediction{
					Run: i, Backend: b.Flags[0], Kind: p.Kind, jsonColumn: run.columnJSON(p.Column),
					Value: float64(p.MaxAbs), Limit: p.Limit, When: conditions(p.Narrowing),
					Tested: b.Tested && p.Only == "",
				})
			}
		}
	}
	return report
}

func (r *runSummary) json() jsonRun {
	f := &r.Run
	out := jsonRun{
		Model: f.Model.Name, Profile: r.File, Tokens: f.Tokens, Synthetic: f.Model.Synthetic,
		ZeroWeights: r.Run.ZeroWeights, Flushed: r.Run.Flushed, CutAt: r.Run.CutAt(),
		Complete: len(r.Shortfalls) == 0, Shortfalls: append([]string{}, r.Shortfalls...),
		TokensPlanned: f.TokensPlanned, ChunksDone: f.ChunksDone, ChunksPlanned: f.ChunksPlanned,
		Prompts: len(f.Prompts), PromptsSHA256: words.PromptsHash(f.Prompts), Sites: len(f.Sites),
		FirstChunks: f.Settings.FirstChunks, BuiltInText: words.BuiltInText(f.Prompts),
		Products: map[string]int64{}, Gaps: append([]profile.Gap{}, f.Gaps...), Reduction: f.Reduction,
		Version: f.Version, Weights: f.Model, Engine: f.Engine, Settings: f.Settings,
		LoadSeconds: f.LoadSeconds, Seconds: f.Seconds,
		Kinds: append([]profile.Kind{}, f.Kinds...), Gated: r.Gated, Unmet: r.Unmet, Estimates: r.estimatesJSON(),
		Unused: f.Unused, Images: f.Images, Control: f.Control,
		Program: f.Program, Uncomputed: f.Uncomputed, WarmupTokens: f.WarmupTokens,
	}
	reached, experts := r.Experts()
	out.Experts = experts
	out.Unreached = experts - reached
	for _, d := range matmulsByDevice(f) {
		out.Products[d.name] = d.matmuls
	}
	for _, j := range r.Judgements {
		out.Windows = append(out.Windows, jsonJudgement{
			Window: render.WindowJSON(j.Window), Verdict: render.VerdictJSON(j.Verdict),
			Below: j.Below, Above: j.Above, Nonfinite: j.Nonfinite,
		})
	}
	j := r.Judgements[0]
	least, most := gate.FitOf(gate.Backends, r.Ranges).Prescales()
	prescale := func(exponent int, by *profile.Column) *float64 {
		return render.NullIf(by == nil, math.Ldexp(1, exponent))
	}
	if least <= most && j.Nonfinite == 0 && out.Complete && !f.HasUnrepairedFault() {
		out.Prescales = &jsonPrescales{prescale(least, j.Smallest), prescale(most, j.Largest)}
	}
	return out
}

func (w wording) rowJSON(run int, row profile.Row) jsonRow {
	out := jsonRow{
		Run: run, Model: w.facts().Model.Name, Kind: row.Kind, Roles: row.Roles,
		By: w.summary.By, Group: render.NullIf(w.summary.By == "", row.Group),
		Columns: row.Columns, Zero: row.Zero, Nonfinite: row.Nonfinite, Bounds: row.Bounds, Clamped: row.Clamped,
	}
	out.Below, out.Above = w.outside(row)
	if row.Largest != nil {
		out.Min = new(float64(row.Smallest.MaxAbs))
		out.Max = new(float64(row.Largest.MaxAbs))
		out.P1 = new(float64(row.P1))
		out.P50 = new(float64(row.P50))
		out.P99 = new(float64(row.P99))
		out.Where = w.columnJSON(row.Largest)
	}
	if w.summary.By == "" {
		pattern := row.Pattern()
		out.Layers = pattern.Layers
		out.Massive = pattern.Massive
	}
	return out
}

func (r *runSummary) columnJSON(c *profile.Column) *jsonColumn {
	text, kept := r.excerpt(c)
	image, slice := r.Run.SliceAt(c.Prompt, c.Position)
	return &jsonColumn{
		Site: c.Site.Name, Expert: render.NullIf(c.Expert == profile.None, c.Expert), Prompt: c.Prompt,
		Position: render.NullIf(c.Position == profile.None, c.Position), Text: render.NullIf(!kept, text),
		Head: render.NullIf(c.Head == profile.None, c.Head), Bound: c.Bound,
		Image: render.NullIf(image == profile.None, image), Slice: render.NullIf(slice == profile.None, slice),
		jsonChannel: channelJSON(c.Channel),
	}
}

func (r *runSummary) findingJSON(run int, f gate.Finding) jsonFinding {
	out := jsonFinding{
		Run: run, Problem: f.Problem, Kind: render.NullIf(f.Kind == "", f.Kind), jsonColumn: r.columnJSON(f.Column),
		Value: float64(f.MaxAbs), Edge: f.Edge, Columns: f.Columns, NMSE: f.NMSE, Gates: f.Gates,
	}
	out.jsonLoss = (*jsonLoss)(f.Loss)
	if fault := f.Fault; fault != nil {
		out.jsonFault = &jsonFault{
			fault.Op, fault.Device, render.NullIf(fault.Layer == profile.None, fault.Layer), fault.Cause,
			fault.InputsFinite, float64(fault.InputMax), fault.Weight, fault.Repaired,
		}
		return out
	}
	for _, site := range f.Activation.Sites {
		if site != f.Site {
			out.SharedWith = append(out.SharedWith, site.Name)
		}
	}
	return out
}
