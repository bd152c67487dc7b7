package reports

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"unicode/utf16"

	"github.com/rangeprof/rangeprof/profile"
)

// Magnitudes are widened to float64, so that a reader who compares one with an
// edge gets the answer that the gate got.
type (
	jsonReport struct {
		Verdict  *string       `json:"verdict"`
		Reason   string        `json:"reason,omitempty"`
		Window   jsonWindow    `json:"window"`
		Runs     []jsonRun     `json:"runs"`
		Rows     []jsonRow     `json:"rows"`
		Findings []jsonFinding `json:"findings"`
	}
	jsonWindow struct {
		Prescale *float64 `json:"prescale"`
		Low      float64  `json:"low"`
		High     float64  `json:"high"`
	}
	jsonRun struct {
		Model         string            `json:"model"`
		Profile       string            `json:"profile"`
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
		Sites         int               `json:"sites"`
		Products      map[string]int64  `json:"products"`
		Gaps          []profile.Gap     `json:"gaps"`
		Reduction     profile.Reduction `json:"reduction"`
		Version       string            `json:"version"`
		Weights       profile.Model     `json:"weights"`
		Engine        profile.Engine    `json:"engine"`
		Settings      profile.Settings  `json:"settings"`
		LoadSeconds   float64           `json:"load_seconds"`
		Seconds       float64           `json:"seconds"`
	}
	jsonJudgement struct {
		jsonWindow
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
	}
	jsonColumn struct {
		Site     string  `json:"site"`
		Expert   *int32  `json:"expert"`
		Prompt   int32   `json:"prompt"`
		Position *int32  `json:"position"`
		Text     *string `json:"text,omitempty"`
	}
	jsonFinding struct {
		Run     int             `json:"run"`
		Problem profile.Problem `json:"problem"`
		Kind    profile.Kind    `json:"kind"`
		*jsonColumn
		Value      float64  `json:"value"`
		Edge       float64  `json:"edge,omitempty"`
		Columns    int64    `json:"columns,omitempty"`
		NMSE       float64  `json:"nmse,omitempty"`
		Gates      bool     `json:"gates"`
		SharedWith []string `json:"shared_with,omitempty"`
	}
)

// JSON renders a summary for programs. It leaves out no finding.
func JSON(s *Summary) ([]byte, error) {
	report := jsonReport{Window: windowJSON(s.Windows[s.Main]), Runs: []jsonRun{}, Rows: []jsonRow{}, Findings: []jsonFinding{}}
	verdict, reason := s.Outcome()
	if report.Reason = reason; s.Gated {
		report.Verdict = verdictJSON(verdict)
	}
	for i := range s.Runs {
		run := &s.Runs[i]
		report.Runs = append(report.Runs, run.json())
		for _, row := range run.inputs() {
			report.Rows = append(report.Rows, run.rowJSON(i, row, s.Main))
		}
		for _, f := range run.Judgements[s.Main].Findings {
			report.Findings = append(report.Findings, run.findingJSON(i, f))
		}
	}
	text, err := json.MarshalIndent(report, "", "  ")
	return append(escapeInvisible(text), '\n'), err
}

// unless returns &v, or nil if null is true.
func unless[T any](null bool, v T) *T {
	if null {
		return nil
	}
	return &v
}

func verdictJSON(v profile.Verdict) *string {
	return unless(v == profile.Unjudged, map[profile.Verdict]string{profile.Pass: "pass", profile.Fail: "fail"}[v])
}

func windowJSON(w profile.Window) jsonWindow {
	return jsonWindow{unless(w.Prescale == 0, w.Prescale), w.Low, w.High}
}

func (r *Run) json() jsonRun {
	f := &r.Run
	out := jsonRun{
		Model: f.Model.Name, Profile: r.File, Tokens: f.Tokens, Synthetic: f.Model.Synthetic,
		Complete: len(r.Shortfalls) == 0, Shortfalls: append([]string{}, r.Shortfalls...),
		TokensPlanned: f.TokensPlanned, ChunksDone: f.ChunksDone, ChunksPlanned: f.ChunksPlanned,
		Prompts: len(f.Prompts), PromptsSHA256: promptsHash(f.Prompts), Sites: len(f.Sites),
		Products: map[string]int64{}, Gaps: append([]profile.Gap{}, f.Gaps...), Reduction: f.Reduction,
		Version: f.Version, Weights: f.Model, Engine: f.Engine, Settings: f.Settings,
		LoadSeconds: f.LoadSeconds, Seconds: f.Seconds,
	}
	for _, d := range productsByDevice(f) {
		out.Products[d.name] = d.products
	}
	for _, j := range r.Judgements {
		out.Windows = append(out.Windows, jsonJudgement{windowJSON(j.Window), verdictJSON(j.Verdict), j.Below, j.Above, j.Nonfinite})
	}
	j := r.Judgements[0]
	least, most := j.Prescales()
	prescale := func(exponent float64) *float64 { return unless(math.IsInf(exponent, 0), math.Exp2(exponent)) }
	out.Prescales = unless(least > most || j.Nonfinite > 0 || !out.Complete, jsonPrescales{prescale(least), prescale(most)})
	return out
}

func (r *Run) rowJSON(run int, row profile.Row, window int) jsonRow {
	out := jsonRow{
		Run: run, Model: r.Run.Model.Name, Kind: row.Kind, Roles: row.Roles,
		Columns: row.Columns, Zero: row.Zero, Nonfinite: row.Nonfinite, Below: row.Below[window], Above: row.Above[window],
	}
	if row.Largest != nil {
		out.Min, out.Max = new(float64(row.Smallest.MaxAbs)), new(float64(row.Largest.MaxAbs))
		out.P1, out.P50, out.P99 = new(float64(row.P1)), new(float64(row.P50)), new(float64(row.P99))
		out.Where = r.columnJSON(row.Largest)
	}
	return out
}

func (r *Run) columnJSON(c *profile.Column) *jsonColumn {
	text, kept := r.excerpt(c)
	return &jsonColumn{
		Site: c.Site.Name, Expert: unless(c.Expert == profile.None, c.Expert), Prompt: c.Prompt,
		Position: unless(c.Position == profile.None, c.Position), Text: unless(!kept, text),
	}
}

func (r *Run) findingJSON(run int, f profile.Finding) jsonFinding {
	out := jsonFinding{
		Run: run, Problem: f.Problem, Kind: f.Activation.Kind, jsonColumn: r.columnJSON(f.Column),
		Value: float64(f.MaxAbs), Edge: f.Edge, Columns: f.Columns, NMSE: f.NMSE, Gates: f.Gates,
	}
	for _, site := range f.Activation.Sites[1:] {
		out.SharedWith = append(out.SharedWith, site.Name)
	}
	return out
}

// escapeInvisible escapes the controls that encoding/json lets through, such as
// U+009B, which starts a terminal's commands. They occur only within strings.
func escapeInvisible(text []byte) (out []byte) {
	for _, r := range string(text) {
		if r == '\n' || strconv.IsGraphic(r) {
			out = append(out, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}
