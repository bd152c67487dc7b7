package gate

import (
	"reflect"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

// These files were saved by format 1. They stand for users' own, so a test that
// fails here is never mended by changing them.

func TestAFormat1ProfileIsJudged(t *testing.T) {
	const path = "../testdata/format-1.arrow"
	a := assess(t, path, Policy{Kinds: []profile.Kind{AllKinds}})
	if a.Verdict(true) != profile.Fail || a.Findings[0].Fault == nil {
		t.Errorf("its fault is not the first of %+v", a.Findings)
	}
}

func TestAFormat1PolicyOpens(t *testing.T) {
	want := Policy{
		Kinds: []profile.Kind{profile.Output, profile.Score}, Backend: "vulkan", AllowRepaired: true,
		Rule: Rule{
			DType: "f16", Prescale: new(Magnitude(1.0 / 64)), Margin: Margin{new(4.0), new(1.5)},
			Below: Allowance{new(0.001), new(5e-4)},
		},
		Coverage: Coverage{Tokens: 1000, Experts: 0.9}, Engine: Origin{Build: "b9*", Device: "Vulkan*"},
		Overrides: []Override{
			{
				Role: "ffn_down", Site: "blk.*", Op: "MUL_MAT", WeightType: "Q4_K",
				Rule: Rule{Prescale: new(Magnitude(1.0 / 256)), Margin: Margin{Top: new(2.0)}},
			},
			{Kind: profile.Output, Rule: Rule{Window: []Magnitude{0, 131072}}},
		},
	}
	if got, err := ReadPolicy("../testdata/format-1.toml"); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v", got, err)
	}
}
