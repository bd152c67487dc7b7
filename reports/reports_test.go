package reports

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/rendertest"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

const sampleTokens = 20

// A sample is a small run with made-up columns, for a test to alter and save.
type sample struct {
	run    profile.Run
	blocks map[string]*profile.Block // of inputs, by site
	others []*profile.Block
}

func newSample(layers int) *sample {
	s := &sample{blocks: map[string]*profile.Block{}, run: profile.Run{
		Version: "v1.0.0", Kinds: []profile.Kind{profile.Input},
		Model: profile.Model{
			Name: "example-0.6B", File: "example-0.6B-Q4_K_M.gguf", Architecture: "qwen3", Quantization: "Q4_K_M",
			Fingerprint: strings.Repeat("5e", 32), Layers: layers,
		},
		Engine: profile.Engine{
			Build: "b9222", Commit: "1a2b3c4", Hash: strings.Repeat("c0", 32),
			Env:     map[string]string{"GGML_VK_DISABLE_COOPMAT": "1"},
			Devices: []profile.Device{{Name: "Vulkan0", Description: "Example GPU"}},
		},
		Settings: profile.Settings{
			Context: 4096, Batch: 2048, Ubatch: 2048, Threads: 8, FlashAttention: "auto",
			CacheTypeK: "f16", CacheTypeV: "f16",
			Flags: []string{"-t", "8"},
		},
		Prompts: []profile.Prompt{{Name: "story.txt", SHA256: strings.Repeat("9f", 32), Tokens: sampleTokens}},
		Tokens:  sampleTokens, TokensPlanned: sampleTokens, ChunksDone: 1, ChunksPlanned: 1,
		Excerpts:  []profile.Excerpt{{Position: 14, Text: " the"}},
		Reduction: profile.Reduction{Device: 260, Checked: 16}, LoadSeconds: 0.8, Seconds: 0.05,
	}}
	for layer := range layers {
		q := s.add(layer, "attn_q", "", 1.25)
		gate := fmt.Sprintf("blk.%d.ffn_gate", layer)
		s.add(layer, "attn_k", q, 1.25)
		s.add(layer, "attn_v", q, 1.25)
		s.add(layer, "attn_output", "", 0.25)
		s.add(layer, "ffn_gate", "", 1.125)
		s.add(layer, "ffn_up", gate, 1.125)
		s.add(layer, "ffn_down", "", 0.03125)
	}
	s.add(profile.None, "output", "", 3)
	return s
}

// add adds a site whose columns rise from least, faster in later layers.
func (s *sample) add(layer int, role, shares string, least float32) string {
	site := profile.Site{
		Name: role, Role: role, Layer: int32(layer), WeightType: "q4_K", Shares: shares,
		Products: map[string]int64{"Vulkan0": 1},
	}
	if layer != profile.None {
		site.Name = fmt.Sprintf("blk.%d.%s", layer, role)
	}
	b := &profile.Block{
		Site: len(s.run.Sites), Kind: profile.Input, Phase: profile.PhasePrompt, Nonfinite: make([]int32, sampleTokens),
	}
	for i := range sampleTokens {
		v := least * float32(1+i*(layer+2))
		b.Position = append(b.Position, int32(i))
		b.MaxAbs = append(b.MaxAbs, v)
		b.RMS = append(b.RMS, v/8)
	}
	s.run.Sites = append(s.run.Sites, site)
	s.blocks[site.Name] = b
	return site.Name
}

func (s *sample) plant(site string, position int, v float32) *sample {
	s.blocks[site].MaxAbs[position] = v
	s.blocks[site].RMS[position] = v / 8
	return s
}

func (s *sample) save(t *testing.T, name string) string {
	t.Helper()
	w, err := profile.Create(filepath.Join(t.TempDir(), name), s.run)
	check(t, err)
	for _, site := range s.run.Sites {
		if b := s.blocks[site.Name]; b != nil {
			check(t, w.Append(b))
		}
	}
	for _, b := range s.others {
		check(t, w.Append(b))
	}
	check(t, w.Seal())
	return w.Path()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func reportIn(t *testing.T, format string, window *profile.Window, paths ...string) string {
	t.Helper()
	var o Options
	if window != nil {
		inputsOnly := []profile.Kind{profile.Input} // as most samples are
		o = Options{Policy: gate.Policy{Kinds: inputsOnly, Rule: gate.RuleOf(*window)}, Gated: true}
	}
	return reportWith(t, format, o, paths...)
}

func reportWith(t *testing.T, format string, o Options, paths ...string) string {
	t.Helper()
	s, err := Summarize(t.Context(), paths, o)
	check(t, err)
	return rendertest.Render(t, s, format)
}

// troubled has experts, matmuls with no weight, zeros, NaN and gaps.
func troubled() *sample {
	s := newSample(6)
	s.run.Model.Synthetic = true
	s.run.Stopped = "interrupted"
	s.run.TokensPlanned = 64
	s.run.ChunksPlanned = 2
	s.run.Prompts = append(s.run.Prompts, profile.Prompt{Name: "code.txt", SHA256: strings.Repeat("11", 32)})
	s.run.Gaps = []profile.Gap{{Site: "blk.0.ssm_out", Kind: profile.Input, Reason: "its activation is q8_0"}}
	for layer := range 6 {
		s.add(layer, "kqv", "", 0.001)
		s.run.Sites[len(s.run.Sites)-1].WeightType = ""
		s.blocks[fmt.Sprintf("blk.%d.attn_output", layer)].Nonfinite[9] = int32(layer)
	}
	s.add(0, "ssm_alpha_projection", "blk.0.attn_q", 1.25)
	s.blocks[s.add(1, "ffn_down_exps", "", 2)].Expert = make([]int32, sampleTokens)
	return s.plant("blk.1.ffn_down_exps", 14, 5e6).plant("blk.0.ffn_down", 3, 0).
		plant("blk.2.ffn_down", 5, 2e-4).plant("output", 2, 3e6)
}

// record adds columns of another kind, which rise to peak at token 14.
func (s *sample) record(site string, kind profile.Kind, peak float32) *profile.Block {
	at := slices.IndexFunc(s.run.Sites, func(known profile.Site) bool { return known.Name == site })
	if at < 0 {
		at = len(s.run.Sites)
		s.run.Sites = append(s.run.Sites, profile.Site{
			Name: site, Role: strings.TrimPrefix(site, "blk.1."), Layer: 1, Precision: "f32",
		})
	}
	b := &profile.Block{
		Site: at, Kind: kind, Phase: profile.PhasePrompt, RMS: make([]float32, 15), Nonfinite: make([]int32, 15),
	}
	for i := range 15 {
		b.Position = append(b.Position, int32(i))
		b.MaxAbs = append(b.MaxAbs, peak/float32(15-i))
	}
	s.others = append(s.others, b)
	return b
}

// faulty has every kind, a repaired overflow, a control run and idle experts.
func faulty() *sample {
	s := newSample(2).plant("blk.1.ffn_down", 14, 91161)
	s.blocks[s.add(1, "ffn_down_exps", "", 2)].Expert = slices.Repeat([]int32{0, 5}, sampleTokens/2)
	for i := range s.run.Sites {
		s.run.Sites[i].Op = "MUL_MAT"
	}
	routed := &s.run.Sites[len(s.run.Sites)-1]
	routed.Op = "MUL_MAT_ID"
	routed.Experts = 8
	s.run.Kinds = profile.Kinds
	s.run.Unused = []string{"blk.2.nextn.eh_proj", "blk.2.nextn.head"}
	s.record("blk.1.ffn_down", profile.Output, 68706)
	s.record("blk.1.ffn_down", profile.BlockSum, 91200)
	for i, kind := range []profile.Kind{profile.Query, profile.Key, profile.Value} {
		s.record("blk.1.attn", kind, float32(30+i))
	}
	s.record("blk.1.attn", profile.Score, 1200).Bound = true
	s.record("blk.1.attn", profile.ValueSum, 640).Bound = true
	s.record("blk.1.ffn_norm", profile.NormInput, 40000)
	s.run.Faults = []profile.Fault{{
		Site: "blk.1.ffn_down", Layer: 1, Op: "MUL_MAT", Device: "Vulkan0", Clamped: true,
		Position: 14, Expert: profile.None, Columns: 1,
		Cause: profile.CauseOverflow, Kind: profile.Input, Value: 91161, InputsFinite: true,
		InputMax: 91161, Repaired: true,
	}}
	s.run.Control = &profile.Control{Tokens: 20, Differing: 6, Changed: 1, Worst: 0.012, Position: 14}
	return s
}

func TestGoldenFiles(t *testing.T) {
	overflow := newSample(3).plant("blk.2.ffn_down", 14, 91161).save(t, "overflow.arrow")
	healthy := newSample(2).plant("blk.1.ffn_down", 14, 3644).save(t, "healthy.arrow")
	empty := &sample{run: profile.Run{Model: profile.Model{Name: "nothing"}}}
	for _, c := range []struct {
		name  string
		gate  *profile.Window
		paths []string
	}{
		{"overflow", nil, []string{overflow}},
		{"two", new(profile.Prescaled(-3)), []string{healthy, overflow}},
		{"troubled", new(profile.Prescaled(-6)), []string{troubled().save(t, "troubled.arrow")}},
		{"faulty", new(profile.Prescaled(-6)), []string{faulty().save(t, "faulty.arrow")}},
		{"empty", &profile.Window{Low: 0, High: 100}, []string{empty.save(t, "empty.arrow")}},
	} {
		// HTML is mostly script and style, and is tested in a browser.
		for _, format := range []string{"text", "md", "json", "csv", "svg", "junit"} {
			got := reportIn(t, format, c.gate, c.paths...)
			rendertest.Golden(t, got, c.name+"."+format)
			for line := range strings.Lines(got) {
				isCommand := regexp.MustCompile(`  (rangeprof fix|llama-quantize|GGML_VK)`).MatchString(line)
				width := utf8.RuneCountInString(strings.TrimSuffix(line, "\n"))
				if format == "text" && !isCommand && width > render.TextWidth {
					t.Errorf("%s is too wide: %s", c.name, line)
				}
			}
		}
	}
}

func TestTheManualShowsARealReport(t *testing.T) {
	manual, err := os.ReadFile("../docs/reports.md")
	check(t, err)
	golden, err := os.ReadFile("testdata/overflow.text")
	check(t, err)
	top := strings.Join(strings.Split(string(golden), "\n\n")[:6], "\n\n")
	if !strings.Contains(string(manual), top) {
		t.Errorf("docs/reports.md should show:\n%s", top)
	}
}

func TestJSONKeepsItsContract(t *testing.T) {
	path := newSample(1).plant("blk.0.ffn_down", 14, 91161).save(t, "p.arrow")
	var got struct {
		Verdict              string
		Window               map[string]any
		Runs, Rows, Findings []map[string]any
	}
	check(t, json.Unmarshal([]byte(reportIn(t, "json", new(profile.Prescaled(0)), path)), &got))
	if got.Verdict != "fail" || len(got.Rows) != 5 || len(got.Findings) != 1 {
		t.Fatalf("got %+v, want a failure with 5 rows and 1 finding", got)
	}
	// The 20 maxima are (1 + 2i)/32 but for i = 14, so the tenth is 19/32.
	for want, object := range map[string]map[string]any{
		`{"prescale": 1, "low": 6.103515625e-5, "high": 65504}`:     got.Window,
		`{"model": "example-0.6B", "tokens": 20, "complete": true}`: got.Runs[0],
		`{"model": "example-0.6B", "kind": "input", "roles": ["ffn_down"], "columns": 20, "zero": 0, "nonfinite": 0,
		  "below": 0, "above": 1, "min": 0.03125, "p1": 0.03125,
		  "p50": 0.59375, "p99": 91161, "max": 91161}`: got.Rows[3],
		`{"problem": "above", "kind": "input", "site": "blk.0.ffn_down", "expert": null,
		  "prompt": 0, "position": 14, "value": 91161}`: got.Findings[0],
	} {
		var keys map[string]any
		check(t, json.Unmarshal([]byte(want), &keys))
		for key, value := range keys {
			if have, ok := object[key]; !ok || fmt.Sprint(have) != fmt.Sprint(value) {
				t.Errorf("%s is %v, want %v", key, have, value)
			}
		}
	}
}

func TestHostileNamesStayText(t *testing.T) {
	const hostile = "a|b`c``<script>@name\x1b[2J\u009b\u202e\n# z ##[error]=1+1 %0A"
	s := newSample(1)
	s.plant(s.add(0, hostile, "", 1), 14, 1e5)
	r := &s.run
	for _, text := range []*string{
		&r.Version, &r.Stopped, &r.Model.Name, &r.Model.File, &r.Model.Architecture,
		&r.Model.Quantization, &r.Model.Fingerprint,
		&r.Engine.Build, &r.Engine.Commit, &r.Engine.Hash, &r.Engine.Devices[0].Description, &r.Settings.Flags[0],
		&r.Settings.CacheTypeK, &r.Prompts[0].Name, &r.Prompts[0].SHA256, &r.Excerpts[0].Text,
	} {
		*text = hostile
	}
	r.Engine.Env[hostile] = hostile
	r.Sites[0].Products[hostile] = 1
	r.Reduction.Distrusted = []string{hostile}
	r.Gaps = []profile.Gap{{Site: hostile, Kind: profile.Input, Reason: hostile}}
	r.Unused = []string{hostile}
	r.Kinds = profile.Kinds
	r.Gaps = append(r.Gaps, profile.Gap{Kind: profile.Score, Reason: hostile})
	r.Faults = []profile.Fault{
		{Site: hostile, Op: hostile, Device: hostile, Cause: profile.CauseWeights, Weight: hostile},
		{Site: hostile, Kind: hostile, Cause: hostile},
	}
	s.record(hostile, profile.Score, 1e5)
	path := s.save(t, "@name.arrow")
	gate := new(profile.Prescaled(0))

	for _, format := range render.Formats(new(Summary)) {
		got := reportIn(t, format, gate, path)
		if strings.ContainsAny(got, "\x1b\u009b\u202e") || strings.Contains(got, "\n# z") ||
			strings.Contains(got, "##[") {
			t.Errorf("%s lets a control character through:\n%s", format, got)
		}
	}
	var junit struct {
		Suite struct {
			Name string `xml:"name,attr"`
		} `xml:"testsuite"`
	}
	check(t, xml.Unmarshal([]byte(reportIn(t, "junit", gate, path)), &junit))
	if junit.Suite.Name != render.Printable(hostile) {
		t.Errorf("JUnit gives the model as %q", junit.Suite.Name)
	}
	summary, err := Summarize(t.Context(), []string{path}, Options{Gated: true})
	check(t, err)
	for line := range strings.Lines(string(summary.Annotations())) {
		if !strings.HasPrefix(line, "::error title=rangeprof::@name.arrow ") ||
			strings.Contains(line, "%0A") || strings.Contains(line, "\x1b") {
			t.Errorf("a name has changed an annotation: %s", line)
		}
	}
	r.Model.Name = " ::error::forged"
	got := reportIn(t, "text", gate, s.save(t, "p.arrow"))
	if regexp.MustCompile(`(?m)^\s*::`).MatchString(got) {
		t.Errorf("a name has made a workflow command:\n%s", got)
	}
	var decoded struct{ Runs []struct{ Model string } }
	check(t, json.Unmarshal([]byte(reportIn(t, "json", gate, path)), &decoded))
	if decoded.Runs[0].Model != hostile {
		t.Errorf("JSON gives the model as %q", decoded.Runs[0].Model)
	}

	cells := 0
	for line := range strings.Lines(reportIn(t, "md", gate, path) +
		reportWith(t, "md", Options{ShowAll: true, By: profile.BySite}, path)) {
		if regexp.MustCompile("<script|@name|a.?\\|b|`").MatchString(outsideCodeSpans(line)) {
			t.Errorf("Markdown has a name outside a code span: %s", line)
		}
		pipes := strings.Count(strings.ReplaceAll(line, `\|`, ""), "|")
		switch {
		case !strings.HasPrefix(line, "|"):
			cells = 0
		case cells == 0:
			cells = pipes
		case pipes != cells:
			t.Errorf("a name has split a cell: %s", line)
		}
	}
}

// outsideCodeSpans follows CommonMark: a span ends at the next run of just as
// many backticks as began it.
func outsideCodeSpans(line string) (outside string) {
	fence, inside := "", ""
	for _, piece := range regexp.MustCompile("`+|[^`]+").FindAllString(line, -1) {
		switch {
		case piece == fence:
			fence = ""
			inside = ""
		case fence != "":
			inside += piece
		case piece[0] == '`':
			fence = piece
		default:
			outside += piece
		}
	}
	return outside + fence + inside
}

func TestACloseFindingMakesItsEdgeExact(t *testing.T) {
	got := reportIn(t, "text", new(profile.Prescaled(-6)), newSample(1).plant("output", 0, 0.003903).save(t, "p.arrow"))
	if !strings.Contains(got, "[0.00390625, 4.19e6]") {
		t.Errorf("0.00390 would seem to be inside [3.9e-3, 4.19e6]:\n%s", got)
	}
}
