package report

import (
	"encoding/csv"
	"encoding/json"
	"encoding/xml"
	"math"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/rendertest"
	"github.com/rangeprof/rangeprof/profile"
)

func proofFacts() proof.Facts {
	return proof.Facts{
		Version: "v1", Model: profile.Model{Name: "example", Quantization: "Q4_K_M", File: "example.gguf"},
		Engine:   profile.Engine{Build: "b9222", Devices: []profile.Device{{Name: "Vulkan0", Description: "A GPU"}}},
		Settings: profile.Settings{Context: 4096},
		Prompts:  []profile.Prompt{{Name: "chat.txt", SHA256: "0123", Tokens: 40}}, Tokens: 40, Complete: true,
	}
}

// logitsWith returns the measures of 40 positions, of which the last has this divergence.
func logitsWith(kl float64) measure.Logits {
	var t measure.Tally
	for i := range 39 {
		t.Add(measure.Place{Position: int32(i)}, measure.Position{
			BaseFinite: true, Finite: true, KL: 1e-6, HasNext: true, Loss: 1e-3 * float64(i%3),
		})
	}
	t.Add(measure.Place{Position: 39}, measure.Position{BaseFinite: true, Finite: !math.IsNaN(kl), KL: kl, Top: 1})
	return t.Logits()
}

func siteWith(name string, outcome proof.Outcome, nmse float64) proof.Site {
	return proof.Site{
		Name: name, Op: "MUL_MAT", Type: "q4_K", Shape: []int{3072, 1024}, Device: "Vulkan0",
		Checked: 40, Overall: measure.Figure(nmse / 10),
		Worst: proof.Column{
			Outcome: outcome, NMSE: measure.Figure(nmse), Limit: 5e-4,
			Place: measure.Place{Position: 14}, Columns: 40, MaxAbs: 91161, RMS: 1645,
		},
	}
}

// nodesWith returns errors that grow slowly from exact zeros, but for this one in layer 2.
func nodesWith(site string, nmse float64) *proof.NodeErrors {
	node := func(name string, layer int32, nmse float64) proof.NodeError {
		return proof.NodeError{
			Node: name, Layer: layer, NMSE: measure.Figure(nmse), Own: measure.Figure(nmse),
			Rounding: 1e-5, Place: measure.Place{Position: 14},
		}
	}
	e := &proof.NodeErrors{Nodes: []proof.NodeError{
		node("token_embd", profile.None, 0), node("blk.0.attn_q", 0, 2e-5), node("blk.1.attn", 1, 1e-4),
		node("blk.1.ffn_up", 1, 3e-5), node(site, 2, nmse), node("output", profile.None, 1e-3),
	}}
	e.SetJumps()
	return e
}

// sampleProofs returns one of each, with the given name at the site that fails.
func sampleProofs(site string) map[string]*Proof {
	healthy := siteWith("blk.0.attn_q", proof.Holds, 4e-8)
	side := func(build string, seconds float64) proof.Side {
		s := proof.Side{
			Facts: proofFacts(), Prompt: proof.Speed{Tokens: 40, Seconds: seconds, Cold: true},
			Generated: proof.Speed{Tokens: 31, Seconds: 0.2},
		}
		s.Engine.Build = build
		return s
	}
	return map[string]*Proof{
		"simulate": Simulated(&proof.Simulation{Run: proofFacts(), Adapter: "A GPU",
			MaxKL: 1e-3, MaxNMSE: 5e-4, Trials: []proof.Trial{
				{
					Name: "f16", Logits: logitsWith(math.NaN()),
					Sites: []proof.Site{healthy, siteWith(site, proof.Nonfinite, math.NaN())},
				},
				{
					Name: "f16+clamp", Logits: logitsWith(0.5),
					Sites: []proof.Site{healthy, siteWith(site, proof.Wrong, 5.004e-4)},
				},
				{Name: "2^-6", Logits: logitsWith(1e-5), Sites: []proof.Site{healthy}},
			}}),
		"verify": Verified(&proof.Verification{
			Run: proofFacts(), MaxNMSE: 5e-4, Cases: []proof.Case{{
				Site: site, Batch: 512, Widest: 512, File: "case.gguf", Test: "test_mul_mat(...)",
			}},
			Passes: []proof.Pass{
				{Batch: 512, Widest: 512, Repeated: true,
					Sites: []proof.Site{healthy, siteWith(site, proof.Clamped, 0.08),
						siteWith("blk.3.attn", proof.NoReference, math.NaN()),
						siteWith("output", proof.NoReference, math.NaN())}},
				{Batch: 1, Widest: 1, Sites: []proof.Site{healthy}},
			},
		}),
		"compare": Compared(&proof.Comparison{
			A: side("b9222", 0.02), B: side("b9300", 0.016), Changes: []string{"--b-llama", "DIR"},
			MaxKL: 1e-3, Logits: logitsWith(0.5),
			Greedy: proof.Greedy{
				Tokens: 3, Split: &measure.Place{Position: 42}, Common: " Once upon", A: " the", B: site,
			},
			Trace: &proof.Trace{Tokens: 40, Same: 17, Node: site, Op: "MUL_MAT", Layer: 2},
			Nodes: nodesWith(site, 0.15),
		}),
	}
}

func TestProofGoldenFiles(t *testing.T) {
	for name, p := range sampleProofs("blk.2.ffn_down") {
		rendertest.GoldenFormats(t, p, name, "text", "md")
	}
}

func TestEveryFormatOfAProofFailsAndKeepsTextAsText(t *testing.T) {
	for name, p := range sampleProofs("=<script>|\x1b[2J\n") {
		for _, format := range render.Formats(p) {
			text := rendertest.Render(t, p, format)
			failed := strings.Contains(text, "FAIL")
			var err error
			switch format {
			case "json":
				var report struct{ Verdict string }
				err = json.Unmarshal([]byte(text), &report)
				failed = report.Verdict == "fail"
			case "junit":
				var report render.Suites
				err = xml.Unmarshal([]byte(text), &report)
				failed = report.Failures > 0 && report.Errors == 0
			case "csv":
				_, err = csv.NewReader(strings.NewReader(text)).ReadAll()
				failed = strings.Contains(text, ",fail,") && !strings.Contains(text, ",=")
			}
			if err != nil || !failed || strings.Contains(text, "\x1b") ||
				format == "html" && strings.Contains(text, "<script") {
				t.Errorf("%s as %s: %v\n%s", name, format, err, text)
			}
		}
	}
}

func TestAProofNeverPassesWhatItDidNotSee(t *testing.T) {
	healthy := []proof.Site{siteWith("output", proof.Holds, 0)}
	cut := proofFacts()
	cut.Complete = false
	verified := func(f proof.Facts, sites ...proof.Site) *Proof {
		return Verified(&proof.Verification{Run: f, Passes: []proof.Pass{{Batch: 1, Widest: 1, Sites: sites}}})
	}
	verdict, reason := verified(proofFacts(), healthy...).Outcome()
	if verdict != profile.Pass {
		t.Fatal(reason)
	}
	for want, p := range map[string]*Proof{
		"ended early":        verified(cut, healthy...),
		"no sites":           verified(proofFacts()),
		"attn was not check": verified(proofFacts(), healthy[0], proof.Site{Name: "attn"}),
		"unreadable":         verified(proofFacts(), proof.Site{Name: "attn", Checked: 1, Gap: "unreadable"}),
		"no logits": Compared(&proof.Comparison{
			A: proof.Side{Facts: proofFacts()}, MaxKL: 1, Logits: new(measure.Tally).Logits(),
		}),
	} {
		verdict, reason := p.Outcome()
		if verdict != profile.Unjudged || !strings.Contains(reason, want) ||
			!strings.Contains(rendertest.Render(t, p, "text"), "NO VERDICT") {
			t.Errorf("got %d %s, want %s", verdict, reason, want)
		}
	}
}

func TestWithNoLimitGivenAJumpDecidesBetweenTwoDivergences(t *testing.T) {
	smooth := nodesWith("blk.2.ffn_down", 1e-3)
	clamped := nodesWith("blk.2.ffn_down", 0.15)
	for _, c := range []struct {
		kl      float64
		nodes   *proof.NodeErrors
		limited bool
		want    profile.Verdict
		says    string
	}{
		{9e-5, clamped, false, profile.Pass, "within 1e-4"},
		{2e-3, smooth, false, profile.Pass, "Its steepest rise is 10"},
		{2e-3, clamped, false, profile.Fail, "is 2.0e-3, and the error jumps 1500x at blk.2.ffn_down"},
		{2e-3, clamped, true, profile.Pass, "jumps 1500x"},
		{2e-3, nodesWith("blk.2.attn", math.Inf(1)), false, profile.Fail, "NaN or inf at blk.2.attn"},
		{2e-3, nil, false, profile.Unjudged, "not measured"},
		{2e-3, &proof.NodeErrors{Gap: "a reason"}, false, profile.Unjudged, "but a reason"},
		{2e-2, smooth, false, profile.Fail, "exceeds 0.01"},
		{math.NaN(), smooth, false, profile.Fail, "NaN or inf"},
	} {
		p := Compared(&proof.Comparison{
			A: proof.Side{Facts: proofFacts()}, MaxKL: proof.DivergingKL, JumpDecides: !c.limited,
			Logits: logitsWith(40 * c.kl), Nodes: c.nodes,
		})
		text := strings.Join(strings.Fields(rendertest.Render(t, p, "text")), " ")
		if verdict, _ := p.Outcome(); verdict != c.want || !strings.Contains(text, c.says) {
			t.Errorf("want %d and %q in: %s", c.want, c.says, text)
		}
		page := rendertest.Render(t, p, "html")
		if c.nodes != nil && strings.Count(page, "<circle") != len(c.nodes.Nodes) || strings.Contains(page, `="NaN`) {
			t.Errorf("the plot is amiss in: %s", page)
		}
	}
}

func TestTheTitleTellsTwoBuildsOfOneNameApart(t *testing.T) {
	base := profile.Engine{Build: "b9222", Commit: "aaa", Hash: "111"}
	for want, b := range map[string]profile.Engine{
		"A is llama.cpp b9222, commit aaa · B is llama.cpp b9222, commit bbb": {Build: "b9222", Commit: "bbb"},
		"libraries 111 · B is llama.cpp b9222, libraries 222": {Build: "b9222",
			Commit: "aaa", Hash: "222"},
	} {
		c := &proof.Comparison{Changes: []string{"--b-llama", "DIR", "--b-device", "none"}}
		c.A.Engine = base
		c.B.Engine = b
		got := strings.Join(strings.Fields(rendertest.Render(t, Compared(c), "text")), " ")
		if !strings.Contains(got, want+" · B has --b-device none") {
			t.Errorf("want %q in: %s", want, got)
		}
	}
}
