package reports

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/rendertest"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// advise is about inputs alone, which is all that most samples have.
func advise(t *testing.T, samples ...*sample) (*Advice, []string) {
	t.Helper()
	inputsOnly := gate.Policy{Kinds: []profile.Kind{profile.Input}}
	return adviseWith(t, AdviceOptions{Policy: inputsOnly}, samples...)
}

func adviseWith(t *testing.T, o AdviceOptions, samples ...*sample) (*Advice, []string) {
	t.Helper()
	var paths []string
	for i, s := range samples {
		paths = append(paths, s.save(t, string(rune('a'+i))+".arrow"))
	}
	a, err := Advise(t.Context(), paths, o)
	check(t, err)
	return a, paths
}

// wantPhrases looks for phrases in a report's text, however its lines are broken.
func wantPhrases(t *testing.T, a render.Report, phrases ...string) {
	t.Helper()
	text := rendertest.Render(t, a, "text")
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			t.Errorf("want %q in:\n%s", phrase, text)
		}
	}
}

// tooWide needs a factor for each site: one role is huge in one layer and tiny in another.
func tooWide() *sample {
	return newSample(2).plant("blk.0.ffn_down", 3, 2e-4).plant("blk.1.ffn_down", 14, 5e6)
}

func TestAdviceGoldenFiles(t *testing.T) {
	overflow := newSample(2).plant("blk.1.ffn_down", 14, 91161)
	for i := range overflow.run.Sites {
		site := &overflow.run.Sites[i]
		site.Op = "MUL_MAT"
		site.Shape = []int64{1024, 1024}
		site.Widths = [2]int{1, 20}
		if site.Role == "ffn_down" {
			site.Shape[0] = 3072
		}
	}
	overflow.run.Kinds = profile.Kinds
	overflow.record("blk.1.ffn_down", profile.Output, 150000)
	a, _ := adviseWith(t, AdviceOptions{Policy: gate.DefaultPolicy(), Asked: new(profile.Prescaled(-6))}, overflow)
	rendertest.GoldenFormats(t, a, "advice", "text", "md")
	check(t, a.ShowTestCases())
	rendertest.GoldenFormats(t, a, "advice-cases", "text", "json")
	a, _ = advise(t, tooWide())
	rendertest.GoldenFormats(t, a, "advice-sites", "text")
}

func TestAdviceAtTheVeryEdges(t *testing.T) {
	up := func(v float32) float32 { return math.Nextafter32(v, 1e30) }
	down := func(v float32) float32 { return math.Nextafter32(v, 0) }
	for _, c := range []struct {
		smallest, largest float32
		want              string
	}{
		{0x1p-8, 4192256, "Prescales that fit: 2^-6 alone; 2^-5 leaves 1 column above, " +
			"and 2^-7 leaves 1 column below."},
		{up(0x1p-8), down(4192256), "Prescales that fit: 2^-6 alone"},
		{down(0x1p-8), 4192256,
			"No single prescale fits every input column of 2 profiles: they range from 0.003906 to 4.19e6."},
		{0x1p-8, up(4192256), "they range from 0.00391 to 4.1923e6."},
		{0x1p-8, 65504, "Prescales that fit: 2^0 to 2^-6"},
		{0x1p-8, up(65504), "Prescales that fit: 2^-1 to 2^-6; f16 leaves 1 column above"},
	} {
		a, _ := advise(t, newSample(1).plant("blk.0.ffn_down", 1, c.smallest),
			newSample(1).plant("output", 1, c.largest))
		wantPhrases(t, a, c.want)
	}
}

func TestAdviceShowsTheSimplestScalingThatFits(t *testing.T) {
	byTensor := newSample(1).plant("output", 0, 1e12)
	for i := range sampleTokens {
		byTensor.plant("output", i, 1e12)
	}
	for want, samples := range map[string][]*sample{
		perProfile: {newSample(1)},
		perRole:    {newSample(1).plant("blk.0.ffn_down", 3, 2e-4).plant("output", 14, 5e6)},
		perSite:    {tooWide()},
		perTensor:  {newSample(1), byTensor},
		perColumn:  {newSample(1).plant("output", 0, 1e12)},
	} {
		a, paths := advise(t, samples...)
		var got struct{ Scaling string }
		check(t, json.Unmarshal([]byte(rendertest.Render(t, a, "json")), &got))
		if got.Scaling != want {
			t.Errorf("got a scale for each %s, want %s", got.Scaling, want)
		}

		// A policy is written just where fixed factors fit, and then the profiles pass it.
		path := filepath.Join(t.TempDir(), "policy.toml")
		if _, _, err := a.WritePolicy(t.Context(), path); (err != nil) != (want == perTensor || want == perColumn) {
			t.Errorf("%s: writing a policy gave %v", want, err)
		} else if err == nil {
			wantPolicyToGate(t, path, paths)
		}
	}
}

func wantPolicyToGate(t *testing.T, path string, passing []string) {
	t.Helper()
	policy, err := gate.ReadPolicy(path)
	check(t, err)
	o := Options{Policy: policy, Gated: true}
	if got := reportWith(t, "text", o, passing...); !strings.Contains(got, "\nPASS") {
		t.Errorf("the profiles fail their own policy:\n%s", got)
	}
	for _, v := range []float32{1e-9, 1e10} {
		got := reportWith(t, "text", o, newSample(2).plant("blk.1.ffn_down", 2, v).save(t, "worse.arrow"))
		if !strings.Contains(got, "\nFAIL") {
			t.Errorf("%g passes the policy:\n%s", v, got)
		}
	}
}

func TestNoAdviceRestsOnWhatWasNotSeen(t *testing.T) {
	partial := newSample(1)
	nan := newSample(1)
	notRecomputed := faulty()
	partial.run.Stopped = "interrupted"
	nan.blocks["output"].Nonfinite[2] = 1
	notRecomputed.run.Faults[0].Repaired = false
	for s, want := range map[*sample]profile.Verdict{partial: profile.Unjudged,
		{}: profile.Unjudged, nan: profile.Fail, notRecomputed: profile.Fail} {
		a, _ := advise(t, newSample(1), s)
		path := filepath.Join(t.TempDir(), "policy.toml")
		got, reason, err := a.WritePolicy(t.Context(), path)
		check(t, err)
		if _, err := os.Stat(path); got != want || err == nil {
			t.Errorf("got verdict %v (%s) or a policy, want %v", got, reason, want)
		}
		wantPhrases(t, a, "No recommendation: b.arrow", "unproven")
		text := rendertest.Render(t, a, "text") + rendertest.Render(t, a, "json")
		if strings.Contains(text, " recommended") || !strings.Contains(text, `"recommended": null`) {
			t.Errorf("a prescale is recommended:\n%s", text)
		}
	}
	a, _ := adviseWith(t, AdviceOptions{Policy: gate.DefaultPolicy()}, faulty())
	wantPhrases(t, a, "Use 2^-5", "a block sum of 91200", "The engine itself overflowed",
		"Never reached: 6 of 8 experts")
}
