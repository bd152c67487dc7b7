package reports

import (
	"math"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/render/rendertest"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

func compare(t *testing.T, before, after *sample, o gate.DiffOptions) *Diff {
	t.Helper()
	d, err := Compare(t.Context(), before.save(t, "old.arrow"), after.save(t, "new.arrow"), o)
	check(t, err)
	return d
}

var withinTwo = gate.DiffOptions{DiffOptions: profile.DiffOptions{Ratio: 2}}

func TestDiffGoldenFiles(t *testing.T) {
	after := newSample(2).plant("blk.0.attn_output", 0, 0.2501).plant("blk.0.ffn_down", 14, 2.71875).
		plant("output", 3, 1)
	after.run.Engine.Build = "b9300"
	after.run.Settings.FlashAttention = "off"
	after.add(1, "kq", "", 1)
	rendertest.GoldenFormats(t, compare(t, newSample(2), after, withinTwo), "diff", "text", "md", "json")
}

func TestADiffPassesOnlyWhatItCompared(t *testing.T) {
	edited := func(edit func(*sample)) *sample {
		s := newSample(1)
		edit(s)
		return s
	}
	nan := edited(func(s *sample) { s.blocks["output"].Nonfinite[2] = 1 })
	repaired := edited(func(s *sample) { s.run.Faults = faulty().run.Faults })
	same := newSample(1)
	for _, c := range []struct {
		before, after *sample
		verdict       profile.Verdict
		says          string
	}{
		{same, same, profile.Pass, "0 of 100 maxima differ"},
		{same, newSample(1).plant("output", 0, 6), profile.Pass, "PASS: no column moved by more than 2x"},
		{same, newSample(1).plant("output", 0, math.Nextafter32(6, 7)), profile.Fail,
			"moved by 2.0000002x, more than 2x"},
		{same, newSample(1).plant("output", 0, 1), profile.Fail, "moved by 3.00x"},
		{same, newSample(1).plant("output", 0, 0), profile.Fail, "moved by inf"},
		{same, nan, profile.Fail, "NaN/inf input output.weight 0 columns 1 column"},
		{nan, same, profile.Fail, "the old profile has NaN or inf"},
		{nan, nan, profile.Fail, "the new profile has NaN or inf"},
		{same, repaired, profile.Fail, "the engine of the new profile gave wrong results"},
		{repaired, same, profile.Pass, "the engine of the old profile gave wrong results"},
		{same, edited(func(s *sample) {
			s.run.Stopped = "interrupted"
		}), profile.Unjudged, "the new profile is incomplete: interrupted"},
		{newSample(2), same, profile.Unjudged, "only the old profile has the input of blk.1.attn_q and 6 more sites"},
		{same, edited(func(s *sample) {
			s.blocks["output"].Position[19] = 20
		}), profile.Unjudged, "only the new profile has 1 column"},
		{&sample{}, &sample{}, profile.Unjudged, "no column in common"},
		{same, edited(func(s *sample) {
			s.run.Prompts[0].SHA256 = "other"
		}), profile.Unjudged, "no column could be paired, since the prompts differ"},
	} {
		d := compare(t, c.before, c.after, withinTwo)
		if got, reason := d.Outcome(); got != c.verdict {
			t.Errorf("%s: got verdict %v (%s), want %v", c.says, got, reason, c.verdict)
		}
		wantPhrases(t, d, c.says)
		passes := strings.Contains(rendertest.Render(t, d, "json"), `"verdict": "pass"`)
		if passes != (c.verdict == profile.Pass) {
			t.Errorf("%s: JSON disagrees", c.says)
		}
	}
	o := withinTwo
	o.Extremes = true
	wantPhrases(t, compare(t, same, edited(func(s *sample) {
		s.run.Prompts[0].SHA256 = "other"
	}), o), "PASS: no site's extremes moved")
	o = withinTwo
	o.Kinds = []profile.Kind{profile.Input, profile.Score}
	wantPhrases(t, compare(t, same, same, o), "NO VERDICT: the old profile is incomplete: the run did not record score")
}

func TestADiffDoesNotMixModels(t *testing.T) {
	whole := func(digit string) string { return strings.Repeat(digit, 64) }
	of := func(fingerprint string, edit func(*profile.Run)) *sample {
		s := newSample(1)
		s.run.Model.Fingerprint = fingerprint
		if edit != nil {
			edit(&s.run)
		}
		return s
	}
	adapters := func(list ...string) func(*profile.Run) { return func(r *profile.Run) { r.Model.Adapters = list } }
	renamed := func(r *profile.Run) { r.Model.Name = "tuned" }
	q8 := func(r *profile.Run) { r.Model.Quantization = "Q8_0" }
	base := of(whole("a"), nil)
	sampled := of(whole("b")[:32], nil)
	for _, c := range []struct {
		before, after *sample
		verdict       profile.Verdict
		json, says    string
	}{
		{base, base, profile.Pass, "same", "PASS"},
		{base, of(whole("a"), renamed), profile.Pass, "same", "PASS"}, // named after its file
		{base, of(whole("b"), nil), profile.Unjudged, "other_model", "different models with the same name"},
		{base, of(whole("b"), renamed), profile.Unjudged, "other_model", "different models, example-0.6B and tuned"},
		{base, of(whole("b"), nil).plant("output", 0, 1), profile.Fail, "other_model", "different models"},
		{base, of(whole("b"), q8), profile.Pass, "other_quantization", "different quantizations"},
		{base, of(whole("b"), func(r *profile.Run) {
			r.Sites[0].WeightType = "bf16"
		}), profile.Pass, "other_quantization", "PASS"},
		{base, of(whole("b"), func(r *profile.Run) { q8(r); renamed(r) }), profile.Unjudged,
			"other_model", "different models"},
		{of(whole("a"), adapters(whole("c"))), of(whole("a"), adapters(whole("d"))),
			profile.Unjudged, "other_adapters", "adapters cccccccccccc dddddddddddd"},
		{of(whole("a"), adapters(whole("c"), whole("d"))), of(whole("a"), adapters(whole("d"), whole("c"))),
			profile.Pass, "same", "PASS"},
		{sampled, base, profile.Pass, "unproven", "the old profile is from an earlier rangeprof"},
		{sampled, sampled, profile.Pass, "unproven", "nothing proves"},
		{sampled, of(whole("c")[:32], nil), profile.Unjudged, "other_model", "different models"},
		{sampled, of(whole("a"), renamed), profile.Unjudged, "other_model", "different models"},
	} {
		d := compare(t, c.before, c.after, withinTwo)
		got, reason := d.Outcome()
		if got != c.verdict || !strings.Contains(rendertest.Render(t, d, "json"), `"models": "`+c.json+`"`) {
			t.Errorf("%s: got %s and verdict %v (%s), want %v", c.json, d.Models, got, reason, c.verdict)
		}
		wantPhrases(t, d, c.says)
		meant := withinTwo
		meant.AllowOtherModel = true
		for _, o := range []gate.DiffOptions{{}, meant} {
			got, reason := compare(t, c.before, c.after, o).Outcome()
			if got == profile.Unjudged {
				t.Errorf("%s with %+v: %s", c.json, o, reason)
			}
		}
	}
}

func TestADiffCannotPassOnAKindThatNeitherHas(t *testing.T) {
	s := newSample(1)
	s.run.Kinds = profile.Kinds
	o := withinTwo
	o.Kinds = []profile.Kind{profile.Input, profile.Score}
	wantPhrases(t, compare(t, s, s, o), "NO VERDICT: --kinds names score, and neither")
}
