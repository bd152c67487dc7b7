package reports

import (
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

func TestAnUnrepairedFaultProvesNoWindow(t *testing.T) {
	s := newSample(1)
	s.run.Faults = []profile.Fault{{Site: "blk.0.attn", Cause: profile.CauseOverflow, Kind: profile.Key, Value: 7e4}}
	got := strings.Join(strings.Fields(reportIn(t, "text", nil, s.save(t, "p.arrow"))), " ")
	if !strings.Contains(got, "run again with -fa off -ctk f32 -ctv f32") || strings.Count(got, "unproven") != 2 {
		t.Errorf("got %s", got)
	}
}

func TestABoundSaysSoInEveryFormat(t *testing.T) {
	path := faulty().save(t, "p.arrow")
	o := Options{ShowAll: true, Gated: true, Policy: gate.Policy{Kinds: []profile.Kind{profile.Score}}}
	for format, want := range map[string]string{"text": "≤1200", "md": "≤1200",
		"junit": "≤1200", "json": `"bound": true`} {
		if !strings.Contains(reportWith(t, format, o, path), want) {
			t.Errorf("%s lacks %s", format, want)
		}
	}
}
