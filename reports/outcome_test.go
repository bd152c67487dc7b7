package reports

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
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

func TestAPassClaimsOnlyWhatWasChecked(t *testing.T) {
	s := withOutput(1, 100)
	s.run.Unused = []string{"draft.weight"}
	path := s.save(t, "p.arrow")
	o := Options{
		Gated: true, Policy: gate.Policy{
			Kinds: []profile.Kind{gate.AllKinds}, Rule: gate.RuleOf(profile.Prescaled(-6)),
		},
	}
	const want = "PASS: every input column fits at 2^-6, " +
		"and every column of kind output fits f16; 1 tensor never read\n"
	if got := reportWith(t, "text", o, path); !strings.HasSuffix(got, want) {
		t.Errorf("got %s\nwant it to end in %s", got, want)
	}
	o.Policy.Kinds = []profile.Kind{profile.Score}
	_, err := Summarize(t.Context(), []string{path}, o)
	if err == nil || !strings.Contains(err.Error(), "no profile has such a column") {
		t.Errorf("a gate on a kind with no column gave %v", err)
	}
}

func TestTheAnswerIsOnTheFirstScreen(t *testing.T) {
	tall := newSample(1)
	for i := range 20 {
		tall.add(1, fmt.Sprint("role", i), "", 1)
	}
	experts := newSample(1)
	experts.blocks[experts.add(0, "ffn_down_exps", "", 2)].Expert = make([]int32, sampleTokens)
	experts.run.Sites[len(experts.run.Sites)-1].Experts = 8
	for want, s := range map[string]*sample{
		"reaches 70000 and overflows f16": tall.plant("output", 0, 7e4),
		"overflows an f16 accumulator":    withOutput(1, 7e4),
		"7 experts never reached":         experts,
	} {
		for format, screen := range map[string]int{"text": 10, "md": 5} {
			lines := strings.Split(reportIn(t, format, nil, s.save(t, "p.arrow")), "\n")
			if top := strings.Join(lines[:screen], "\n"); !strings.Contains(top, want) {
				t.Errorf("%s starts without %q:\n%s", format, want, top)
			}
		}
	}
}

func TestWhereIsTheLayerAlsoInAnEncoder(t *testing.T) {
	s := newSample(0)
	s.add(profile.None, "enc.blk.3.ffn_down", "", 1)
	s.run.Sites[1].Role = "enc.ffn_down"
	text := reportIn(t, "text", nil, s.save(t, "p.arrow"))
	if !strings.Contains(text, "  enc.blk.3\n") {
		t.Errorf("got:\n%s", text)
	}
}

func TestEveryFormatForPeopleWarnsOfOtherKinds(t *testing.T) {
	path := withOutput(1, 7e4).save(t, "p.arrow")
	for _, format := range []string{"text", "md", "html", "svg"} {
		if !regexp.MustCompile(`result .*reaches 70000`).MatchString(reportIn(t, format, nil, path)) {
			t.Errorf("%s says that the inputs fit, and not that a result overflows", format)
		}
	}
}
