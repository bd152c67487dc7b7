package reports

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/render/rendertest"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

var onEveryBackend = AdviceOptions{Policy: gate.DefaultPolicy()}

// with returns a sample of every kind, in which one tensor reaches a peak.
func with(site string, kind profile.Kind, peak float32) *sample {
	s := withOutput(2, 100)
	s.record(site, kind, peak)
	return s
}

// policyOf writes the policy for a sample, and returns the verdict of a check under it.
func policyOf(t *testing.T, o AdviceOptions, s *sample) func(*sample) profile.Verdict {
	t.Helper()
	a, _ := adviseWith(t, o, s)
	path := filepath.Join(t.TempDir(), "policy.toml")
	_, _, err := a.WritePolicy(t.Context(), path)
	check(t, err)
	policy, err := gate.ReadPolicy(path)
	check(t, err)
	return func(s *sample) profile.Verdict {
		summary, err := Summarize(t.Context(), []string{s.save(t, "p.arrow")}, Options{Policy: policy, Gated: true})
		check(t, err)
		verdict, _ := summary.Outcome()
		return verdict
	}
}

func TestAWrittenPolicyFailsWhatBreaks(t *testing.T) {
	verdictOn := policyOf(t, onEveryBackend, withOutput(2, 100))
	for _, s := range []*sample{
		withOutput(2, 7e4), withOutput(2, 100).plant("output", 1, 7e4), with("blk.1.ffn_down", profile.BlockSum, 7e4),
		with("blk.1.attn", profile.Key, 7e4), with("blk.1.attn", profile.ValueSum, 7e4),
	} {
		if got := verdictOn(s); got != profile.Fail {
			t.Errorf("a %s that breaks gives %v", s.others[len(s.others)-1].Kind, got)
		}
	}
}

func TestAWrittenPolicyPassesItsModelOnAnEditedPrompt(t *testing.T) {
	covering := func(s *sample, tokens int64) *sample {
		s.run.Tokens = tokens
		s.run.TokensPlanned = tokens
		return s
	}
	// No margin of 2x can be asked of this key, though the inputs have the room.
	verdictOn := policyOf(t, onEveryBackend, covering(with("blk.1.attn", profile.Key, 30000), 100))
	for tokens, want := range map[int64]profile.Verdict{100: profile.Pass, 40: profile.Pass, 20: profile.Fail} {
		if got := verdictOn(covering(with("blk.1.attn", profile.Key, 40000), tokens)); got != want {
			t.Errorf("%d tokens give %v, want %v", tokens, got, want)
		}
	}
}

func TestNoPrescaleCuresWhatItDoesNotScale(t *testing.T) {
	for _, kind := range []profile.Kind{profile.Query, profile.Key, profile.Value, profile.Score, profile.ValueSum} {
		for _, result := range []float32{100, 2e5} {
			s := withOutput(2, result)
			s.record("blk.1.attn", kind, 7e4)
			a, _ := adviseWith(t, onEveryBackend, s)
			wantPhrases(t, a, "No prescale cures this: a.arrow fails on", "above: blk.1.attn")
			path := filepath.Join(t.TempDir(), "policy.toml")
			verdict, _, err := a.WritePolicy(t.Context(), path)
			check(t, err)
			text := rendertest.Render(t, a, "text")
			if _, err := os.Stat(path); err == nil || verdict != profile.Fail || strings.Contains(text, "is needed") {
				t.Errorf("with a %s that breaks, a policy is written or nothing is needed:\n%s", kind, text)
			}
		}
	}
}

func TestAdviceNeedsOnlyTheKindsThatAPrescaleScales(t *testing.T) {
	s := withOutput(2, 100)
	s.run.Kinds = []profile.Kind{profile.Input, profile.Output, profile.BlockSum}
	a, _ := adviseWith(t, onEveryBackend, s)
	wantPhrases(t, a, "No prescale is needed", "may break unseen: the run did not record query")
	if verdict, _, _ := a.WritePolicy(t.Context(), filepath.Join(t.TempDir(), "p.toml")); verdict != profile.Unjudged {
		t.Errorf("writing a policy gives %v", verdict)
	}
}

func TestABackendThatDoesNotNarrowNeedsNoPrescale(t *testing.T) {
	onCPU := AdviceOptions{Policy: gate.Policy{Backend: "cpu"}}
	large := withOutput(2, 2e5).plant("blk.1.ffn_down", 14, 91161)
	a, _ := adviseWith(t, onCPU, large)
	wantPhrases(t, a, "No prescale is needed on CPU (x86)")
	if got := policyOf(t, onCPU, large)(large); got != profile.Pass {
		t.Errorf("its own policy gives %v", got)
	}
}

func TestABoundProvesNoPrescaleWrong(t *testing.T) {
	s := withOutput(2, 100)
	s.record("blk.1.ffn_down", profile.RunningSum, 30000).Bound = true
	a, _ := adviseWith(t, AdviceOptions{Policy: gate.DefaultPolicy(), Asked: new(profile.Prescaled(2))}, s)
	wantPhrases(t, a, "2^2 is unproven", "with 655x at the top", "Prescales that fit: 2^1 to")
	if verdict, _ := a.Outcome(); verdict != profile.Unjudged {
		t.Errorf("got %v", verdict)
	}
}

func TestOnlyKnownNamesBecomeCode(t *testing.T) {
	s := with("blk.1.ffn_down", profile.BlockSum, 144898)
	for i := range s.run.Sites {
		s.run.Sites[i].Op = "MUL_MAT"
		s.run.Sites[i].Shape = []int64{256, 64}
		s.run.Sites[i].WeightType = "q4_K); exit(1"
	}
	site := &s.run.Sites[s.blocks["blk.1.ffn_down"].Site]
	s.blocks["a\nexit(2);\n```\\"] = s.blocks[site.Name]
	site.Name = "a\nexit(2);\n```\\"
	site.Op = "MUL_MAT_ID"
	site.WeightType = "q4_1"
	a, _ := adviseWith(t, onEveryBackend, s)
	check(t, a.ShowTestCases())
	var got struct {
		Code string `json:"test_backend_ops"`
	}
	check(t, json.Unmarshal([]byte(rendertest.Render(t, a, "json")), &got))
	const want = "new test_peak(PEAK_BLOCK_SUM, 1.44898e+05f, " +
		"test_mul_mat_id(GGML_TYPE_Q4_1, GGML_TYPE_F32, 2, 2, false, 64, n, 256)));"
	if !strings.Contains(got.Code, want) {
		t.Errorf("want %s in:\n%s", want, got.Code)
	}
	for line := range strings.Lines(got.Code) {
		inComment := strings.HasPrefix(line, "    // ")
		if strings.HasSuffix(line, "\\\n") || !inComment && strings.Contains(strings.ToLower(line), "exit") {
			t.Errorf("a name became code: %s", line)
		}
	}
}

func TestAFailLineCountsEverySiteAndProfile(t *testing.T) {
	s := withOutput(2, 7e4)
	s.record("blk.1.ffn_down", profile.Output, 2e5) // 3 of its columns exceed 65504
	s.record("blk.1.ffn_down", profile.RunningSum, 2e5)
	s.record("blk.1.attn", profile.Key, 7e4)
	paths := []string{s.save(t, "a.arrow"), withOutput(1, 1).save(t, "b.arrow"), s.save(t, "c.arrow")}
	summary, err := Summarize(t.Context(), paths, Options{Policy: gate.DefaultPolicy(), Gated: true})
	check(t, err)
	const want = "a.arrow fails on CUDA/HIP, Vulkan and WebGPU: 4 result columns above at 2 sites, " +
		"first: blk.0.ffn_down, token 0, 70000; also 1 key column above; " +
		"it fails on CPU (x86), CPU (ARM), CUDA/HIP, Vulkan, Metal and WebGPU; 2 of 3 profiles fail"
	if _, got := summary.Outcome(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestThePageOffersNoPrescaleThatLeavesAResultAbove(t *testing.T) {
	page := reportIn(t, "html", nil, withOutput(1, 2e5).save(t, "p.arrow"))
	for _, want := range []string{"<td>2^-2 to 2^-9</td>", "a block sum or result overflows"} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}
