package report

import (
	"encoding/json"
	"math"
	"regexp"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/render/rendertest"
	"github.com/rangeprof/rangeprof/internal/survey/result"
	"github.com/rangeprof/rangeprof/profile"
)

func TestAdapterShowsWhatFailed(t *testing.T) {
	nan := result.Figure(math.NaN())
	a := &Adapter{Report: &result.Report{
		Adapter: "a|<b>\x1b",
		Checks: []result.Check{
			{Name: "narrow", Values: 4},
			{Name: "norm", Values: 9, Wrong: 2, First: "value 3 is NaN, not 0"},
			{Name: "softmax", Values: 5, Wrong: 1, Approximate: true, Error: nan, Tolerance: 1e-5},
			{Name: "RoPE", Values: 5, Wrong: 1, Approximate: true, Error: 1.004e-3, Tolerance: 1e-3},
		},
		Behaviours: []result.Behaviour{{Name: "a*b+c", Observed: "fused"}},
		Accuracies: []result.Accuracy{{Function: "sin", Low: -math.Pi, High: math.Pi, Error: nan}},
	}}
	if verdict, _ := a.Outcome(); verdict != profile.Fail {
		t.Errorf("the verdict is %v", verdict)
	}
	for format, lines := range map[string][]string{
		"text": {"narrow 4 exact\n", "norm 9 2 WRONG\n", "off by NaN, limit 1.0e-5",
			"off by 1.004e-3, limit 1.0e-3", "sin [-3.14, 3.14] NaN absolute", "FAIL: 3 of 4"},
		"md":   {"`a|<b>\\x1b`", "| `a*b+c` | fused |", "**FAIL**"},
		"json": {`"verdict": "fail"`, `"error": null`, `"first": "value 3 is NaN, not 0"`},
	} {
		text := rendertest.Render(t, a, format)
		got := regexp.MustCompile(` +`).ReplaceAllString(text, " ")
		if strings.Contains(got, "\x1b") || format == "json" && !json.Valid([]byte(text)) {
			t.Errorf("%s is not safe to print or to parse:\n%q", format, text)
		}
		for _, line := range lines {
			if !strings.Contains(got, line) {
				t.Errorf("%s lacks %q:\n%s", format, line, text)
			}
		}
	}
}
