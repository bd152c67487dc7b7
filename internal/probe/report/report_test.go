package report

import (
	"encoding/json"
	"math"
	"regexp"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/internal/render/rendertest"
	"github.com/rangeprof/rangeprof/profile"
)

// wantProbeLines renders p, and looks for lines with any number of spaces for each one.
func wantProbeLines(t *testing.T, p *Probe, format string, lines ...string) {
	t.Helper()
	text := rendertest.Render(t, p, format)
	got := regexp.MustCompile(` +`).ReplaceAllString(text, " ")
	for _, line := range lines {
		if !strings.Contains(got, line) {
			t.Errorf("%s lacks %q:\n%s", format, line, text)
		}
	}
	if strings.Contains(got, "\x1b") || format == "json" && !json.Valid([]byte(text)) {
		t.Errorf("%s is not safe to print or to parse:\n%q", format, text)
	}
}

func TestProbeJoinsOnlyKernelsThatCameOutAlike(t *testing.T) {
	holds := probe.Score{Outcome: probe.Holds}
	f16 := probe.Window{
		Score: holds, Floor: probe.Edge{At: 0x1p-14, Found: true},
		Ceiling: probe.Edge{At: 65504, Found: true}, Above: probe.Nonfinite,
	}
	wide := probe.Window{Score: holds, Ceiling: probe.Edge{At: 0x1p48}}
	nearly := probe.Window{Score: holds, Ceiling: probe.Edge{At: 4190208, Found: true}, Above: probe.Wrong}
	only := func(o probe.Outcome, cause string) probe.Window {
		return probe.Window{Score: probe.Score{Outcome: o, Cause: cause}}
	}
	windows := &probe.Table[probe.Kernel, probe.Window]{
		Targets: []probe.Target{{Name: "GPU", Description: "a|<b>\x1b"}},
	}
	for _, row := range []struct {
		kind    gguf.Type
		windows [3]probe.Window
	}{
		{gguf.F16, [3]probe.Window{wide, f16, f16}}, {gguf.Q4_K, [3]probe.Window{wide, f16, f16}},
		{gguf.Q8_0, [3]probe.Window{wide, nearly, only(probe.Wrong, "")}},
		{gguf.BF16, [3]probe.Window{only(probe.Unsupported, ""), only(probe.Failed, "abort\x1b"), f16}},
	} {
		for i, tokens := range []int{1, 22, 512} {
			windows.Items = append(windows.Items, probe.Kernel{Op: probe.MulMat, Type: row.kind, Tokens: tokens})
			windows.Results = append(windows.Results, []probe.Window{row.windows[i]})
		}
	}
	p := &Probe{Windows: windows, Expect: new(profile.Prescaled(-6)), Limit: probe.DefaultLimit}
	wantProbeLines(t, p, "text",
		"On GPU, of 11 kernels, 1 is wrong at every magnitude, 1 has failed to run, 5 break above 65504, 1\n"+
			"breaks above 4.19e6 and 3 have no ceiling;",
		"GPU MUL_MAT f16 q4_K q8_0 1 unlimited unlimited kept covered\n",
		"GPU MUL_MAT f16 q4_K 22 512 6.1e-5 65504 NaN/inf f16 kept FAILS\n",
		"GPU MUL_MAT q8_0 22 unlimited 4.19e6 wrong kept FAILS\n", "GPU MUL_MAT q8_0 512 always wrong FAILS\n",
		"GPU MUL_MAT bf16 512 6.1e-5",
		"GPU MUL_MAT bf16 1 unsupported not probed\n", "GPU MUL_MAT bf16 22 failed not probed\n",
		`Failed: abort\x1b`, "FAIL: 7 of 10 kernels")
	wantProbeLines(t, p, "md", "ggml on `a|<b>\\x1b`", "| `GPU` | MUL_MAT | f16 q4_K | 22 512 |", "**FAIL**")
	wantProbeLines(t, p, "json", `"verdict": "fail"`, `"ceiling": 4190208`, `"above": "nonfinite"`, `"covers": null`)
}

func TestProbeKeepsAnErrorOnItsSideOfTheLimit(t *testing.T) {
	p := &Probe{Limit: probe.DefaultLimit, Sweep: &probe.Table[probe.Case, probe.Score]{
		Targets: []probe.Target{{Name: "CPU", CPU: true}, {Name: "2^-6", WebGPU: true}},
		Items: []probe.Case{
			{Activation: probe.Activation{Pattern: probe.Uniform, Magnitude: 1e-4}},
			{
				Activation: probe.Activation{
					Pattern: probe.Measured, Magnitude: 65505, RMS: 2, Model: "m|\x1b", Site: "blk.2.ffn_down",
				},
			},
		},
		Results: [][]probe.Score{
			{{Outcome: probe.Holds, NMSE: 4.99e-4}, {Outcome: probe.Wrong, NMSE: 5.004e-4, AgainstCPU: []float64{0}}},
			{{Outcome: probe.Nonfinite}, {Outcome: probe.Wrong, NMSE: math.Inf(1)}},
		},
	}}
	wantProbeLines(t, p, "text", "CPU 2^-6 2^-6 vs CPU\n", "uniform 1e-4 5.0e-4 5.004e-4 wrong 0\n",
		"65505, rms 2.0 NaN/inf +Inf wrong -\n")
	wantProbeLines(t, p, "md", "`m\\|\\x1b` `blk.2.ffn_down`")
	wantProbeLines(t, p, "json", `"verdict": null`, `"nmse": null`, `"nmse_against_cpu": 0`)
}
