package reports

import (
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

// withOutput is a model with no attention, of which every kind was recorded.
func withOutput(layers int, peak float32) *sample {
	s := newSample(layers)
	s.run.Kinds = profile.Kinds
	s.others = []*profile.Block{{
		Site: s.blocks["blk.0.ffn_down"].Site, Kind: profile.Output, Phase: profile.PhasePrompt,
		Position: []int32{0}, MaxAbs: []float32{peak}, RMS: []float32{1}, Nonfinite: []int32{0},
	}}
	return s
}

func TestAPassClaimsOnlyWhatWasHeld(t *testing.T) {
	s := withOutput(1, 100)
	s.run.Unused = []string{"draft.weight"}
	path := s.save(t, "p.arrow")
	o := Options{Gated: true, Policy: profile.Policy{Kinds: []profile.Kind{profile.AllKinds}, Limits: profile.LimitsOf(profile.Prescaled(-6))}}
	const want = "PASS: every input column holds at 2^-6, and every output column at f16; 1 tensor never read\n"
	if got := renderWith(t, Text, o, path); !strings.HasSuffix(got, want) {
		t.Errorf("got %s\nwant it to end in %s", got, want)
	}
	o.Policy.Kinds = []profile.Kind{profile.Score}
	if _, err := Summarize(t.Context(), []string{path}, o); err == nil || !strings.Contains(err.Error(), "no profile has such a column") {
		t.Errorf("a gate on a kind with no column gave %v", err)
	}
}
