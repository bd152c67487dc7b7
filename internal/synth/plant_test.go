package synth_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/synth/oracle"
	"github.com/rangeprof/rangeprof/profile"
)

// The windows of plain f16 and of a prescale of 2^-6 overlap from the floor on.
// From the ceiling on a value is near f16's limit.
const floor, ceiling = 0x1p-8, profile.F16Max / 2

// plantPrompt has " cat" once, at position catAt, and " dog" four times.
const (
	plantPrompt = " a dog or a cat, dog to dog in one dog"
	catAt       = 5
)

// peaks returns the largest magnitude of one kind at one site, by position.
func peaks(pass *oracle.Pass, kind profile.Kind, site string) []float64 {
	result := make([]float64, len(pass.Attention[0]))
	var layer int
	if _, err := fmt.Sscanf(site, "blk.%d.attn", &layer); err == nil {
		for p, a := range pass.Attention[layer] {
			result[p] = oracle.MaxAbs(map[profile.Kind][][]float64{
				profile.Query: a.Query, profile.Key: a.Key, profile.Value: a.Value,
				profile.Score: a.Scores, profile.ValueSum: a.ValueSums,
			}[kind]...)
		}
	}
	for p, x := range pass.NormInputs[site] {
		result[p] = oracle.MaxAbs(x)
	}
	for _, c := range pass.Products[site] {
		result[c.Position] = max(result[c.Position], oracle.MaxAbs(map[profile.Kind][]float64{
			profile.Input: c.Input, profile.Output: c.Output, profile.BlockSum: oracle.BlockSums(c.Input),
		}[kind]))
	}
	return result
}

func near(got, want, tolerance float64) bool { return math.Abs(got-want) <= tolerance*math.Abs(want) }

func planted(s synth.Spec, kind profile.Kind, site string, magnitude float64) synth.Spec {
	s.Plants = append(slices.Clone(s.Plants), synth.Plant{Kind: kind, Site: site, Token: " cat", Magnitude: magnitude})
	return s
}

func checkPlant(t *testing.T, s synth.Spec, tolerance float64) {
	t.Helper()
	plant := s.Plants[0]
	for position, got := range peaks(forward(t, s, plantPrompt), plant.Kind, plant.Site) {
		ok := got > floor && got < ceiling
		if position == catAt {
			ok = near(got, plant.Magnitude, tolerance)
		}
		if !ok {
			t.Errorf("%s %s, %+v: position %d has %g", s.Name, s.Type, plant, position, got)
		}
	}
}

func TestEveryPlantReachesItsMagnitudeAtItsTokenAlone(t *testing.T) {
	matmuls := "blk.1.attn_q blk.1.attn_k blk.0.attn_v blk.1.attn_output " +
		"blk.0.ffn_gate blk.1.ffn_up blk.0.ffn_down output"
	sites := map[profile.Kind]string{
		profile.Input: matmuls, profile.Output: matmuls,
		profile.BlockSum:  "blk.1.ffn_down blk.0.attn_output",
		profile.NormInput: "blk.0.attn_norm blk.1.attn_norm blk.1.ffn_norm output_norm",
		profile.Query:     "blk.1.attn", profile.Key: "blk.0.attn", profile.Value: "blk.1.attn",
		profile.Score: "blk.1.attn", profile.ValueSum: "blk.0.attn",
	}
	toExperts := strings.NewReplacer("ffn_gate", "ffn_gate_exps", "ffn_up", "ffn_up_exps", "ffn_down", "ffn_down_exps")
	for _, kind := range profile.Kinds {
		for site := range strings.FieldsSeq(sites[kind]) {
			checkPlant(t, planted(synth.Dense(), kind, site, 9.1e4), 1e-3)
			checkPlant(t, planted(synth.MoE(), kind, toExperts.Replace(site), 9.1e4), 1e-3)
		}
	}
}

func TestPlantsSurviveEveryWeightType(t *testing.T) {
	for _, weights := range weightTypes {
		s := synth.Dense().WithType(weights)
		s.Layers = 1
		checkPlant(t, planted(s, profile.Input, "blk.0.ffn_down", 2.9e5), 0.01)
		checkPlant(t, planted(s, profile.Input, "blk.0.attn_q", 9.1e4), 0.01)
		checkPlant(t, planted(s, profile.BlockSum, "blk.0.ffn_down", 145894), 0.01)
		checkPlant(t, planted(s, profile.Output, "blk.0.ffn_down", 68706), 0.01)
		checkPlant(t, planted(s, profile.Score, "blk.0.attn", 9.1e4), 0.01)
		checkPlant(t, planted(s, profile.NormInput, "output_norm", 1e5), 0.01)
	}
}

func TestAPlantCanBeTiny(t *testing.T) {
	for _, magnitude := range []float64{2, 1e-3, 1e-5, 1e-9} {
		checkPlant(t, planted(synth.Dense(), profile.Input, "blk.1.ffn_down", magnitude), 1e-3)
	}
}

func TestAPlantLeavesTheOtherKindsInRange(t *testing.T) {
	for _, c := range []struct {
		kind profile.Kind
		site string
		fine []profile.Kind
	}{
		{profile.Output, "blk.1.ffn_down", []profile.Kind{profile.Input, profile.BlockSum}},
		{profile.BlockSum, "blk.1.ffn_down", []profile.Kind{profile.Input, profile.Output}},
		{profile.Input, "blk.1.ffn_down", []profile.Kind{profile.Output}},
		{profile.Score, "blk.1.attn", []profile.Kind{profile.Query, profile.Key}},
		{profile.Query, "blk.1.attn", []profile.Kind{profile.Score}},
	} {
		pass := forward(t, planted(synth.Dense(), c.kind, c.site, 2.9e5), plantPrompt)
		for _, kind := range c.fine {
			got := oracle.MaxAbs(peaks(pass, kind, c.site))
			if !(got > 0 && got < ceiling) {
				t.Errorf("%s planted at %s makes %s %g", c.kind, c.site, kind, got)
			}
		}
	}
}

func TestAValueSumGrowsWithEachOccurrence(t *testing.T) {
	for _, s := range []synth.Spec{synth.Dense(), synth.MoE()} {
		s.Plants = []synth.Plant{
			{Kind: profile.ValueSum, Site: "blk.1.attn", Token: " dog", Magnitude: 1e5, Repeats: 4},
		}
		pass := forward(t, s, plantPrompt)
		sums := slices.DeleteFunc(peaks(pass, profile.ValueSum, "blk.1.attn"), func(x float64) bool { return x < 100 })
		want := []float64{25e3, 50e3, 75e3, 1e5}
		if !slices.EqualFunc(sums, want, func(a, b float64) bool { return near(a, b, 0.01) }) {
			t.Errorf("%s: the large sums are %g", s.Name, sums)
		}
	}
}

func TestPlantsInTwoExpertsKeepApart(t *testing.T) {
	s := synth.MoE()
	s.Plants = []synth.Plant{
		{Kind: profile.Input, Site: "blk.1.ffn_down_exps", Token: " cat", Magnitude: 2.9e5, Expert: 7},
		{Kind: profile.Input, Site: "blk.1.ffn_down_exps", Token: " or", Magnitude: 1e-4, Expert: 3},
	}
	var got []string
	for _, c := range forward(t, s, plantPrompt).Products["blk.1.ffn_down_exps"] {
		peak := oracle.MaxAbs(c.Input)
		if !(peak > floor && peak < ceiling) {
			got = append(got, fmt.Sprintf("position %d expert %d %.3g", c.Position, c.Expert, peak))
		}
	}
	want := []string{"position 3 expert 3 0.0001", "position 5 expert 7 2.9e+05"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheDemoHasOneColumnOutOfRange(t *testing.T) {
	s := synth.Demo()
	pass := forward(t, s, synth.DemoPrompt)
	tokens := s.Tokenize(synth.DemoPrompt)
	var got []string
	for _, site := range pass.Sites {
		for _, c := range pass.Products[site] {
			peak := oracle.MaxAbs(c.Input)
			if !(peak > floor && peak < ceiling) {
				got = append(got, fmt.Sprintf("%s %d %.4g", site, tokens[c.Position], peak))
			}
			peak = oracle.MaxAbs(c.Output)
			if !(peak < ceiling) {
				t.Errorf("%s gives %g at position %d", site, peak, c.Position)
			}
		}
	}
	want := []string{fmt.Sprintf("blk.2.ffn_down %d 9.1e+04", s.Tokenize(" the")[1])}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestImpossibleSpecsAreRefused(t *testing.T) {
	changed := func(s synth.Spec, change func(*synth.Spec)) synth.Spec {
		change(&s)
		return s
	}
	down := planted(synth.Dense(), profile.Input, "blk.0.ffn_down", 1e5)
	for want, s := range map[string]synth.Spec{
		"no architecture":      changed(synth.Dense(), func(s *synth.Spec) { s.Architecture = "rwkv6" }),
		"blocks of 32":         changed(synth.Ragged(), func(s *synth.Spec) { s.Type = gguf.Q8_0 }),
		"written as q6_K":      changed(synth.Dense(), func(s *synth.Spec) { s.Type = 14 }),
		"9 of 8 experts":       changed(synth.MoE(), func(s *synth.Spec) { s.ExpertsUsed = 9 }),
		"at least 512":         changed(synth.Dense(), func(s *synth.Spec) { s.Vocabulary = 300 }),
		"without plants":       planted(synth.Bench4B(), profile.Input, "blk.0.ffn_down", 1e5),
		"takes no plants":      planted(synth.Hybrid(), profile.Input, "blk.0.ffn_down", 1e5),
		"add up to its width":  synth.Encoder().WithType(gguf.Q4_K),
		"no weight":            planted(synth.Dense(), profile.Input, "blk.3.ffn_down", 1e5),
		"cannot be planted":    planted(synth.Dense(), profile.Score, "blk.0.ffn_down", 1e5),
		"f16 cannot hold":      planted(synth.Dense().WithType(gguf.F16), profile.NormInput, "blk.0.attn_norm", 1e5),
		"would not stand out":  planted(synth.Dense(), profile.Input, "blk.0.attn_q", 1e-5),
		"NaN is not positive":  planted(synth.Dense(), profile.Input, "blk.0.ffn_down", math.NaN()),
		"has the same token":   planted(down, profile.Input, "blk.1.ffn_down", 1e5),
		"is 3 tokens, not one": changed(synth.Demo(), func(s *synth.Spec) { s.Plants[0].Token = "the" }),
	} {
		if _, err := s.Weights(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
