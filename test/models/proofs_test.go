//go:build models

package models

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/internal/testenv/perplexity"
)

// A siteReport is what the tests read of a site in a proof's JSON.
type siteReport struct {
	Site  string
	Worst struct {
		Outcome string
		NMSE    float64
	}
}

// A runner runs rangeprof, with lavapipe for its adapter and its engine's GPU.
type runner struct {
	binary string
	env    []string
}

// report wants an exit status, and reads the JSON report.
func (p runner) report(t *testing.T, status int, into any, args ...string) {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), p.binary, append(args, "--format", "json")...)
	cmd.Env = append(os.Environ(), p.env...)
	cmd.Stderr = &stderr
	out, _ := cmd.Output()
	if err := json.Unmarshal(out, into); err != nil || cmd.ProcessState.ExitCode() != status {
		t.Fatalf("%s: %v, %v\n%s", cmd, cmd.ProcessState, err, &stderr)
	}
}

func TestProofsOnRealWeights(t *testing.T) {
	p := runner{testenv.Binary(t), testenv.Lavapipe(t)}
	t.Setenv("RANGEPROF_LLAMA", testenv.Engine(t, testenv.Pinned).Dir)
	_, f32 := newPythonEnv(t).convert(t, "HuggingFaceTB/SmolLM2-135M-Instruct")
	f16 := quantize(t, f32, "F16")
	q8 := quantize(t, f32, "Q8_0")
	q4 := quantize(t, f32, "Q4_K_M")
	data, err := os.ReadFile("prompt.txt")
	must(t, err)
	text := strings.TrimSpace(string(data))
	short := text[:110] // lavapipe does a few GFLOP/s

	t.Run("simulate", func(t *testing.T) { p.simulate(t, q4, short) })
	for _, model := range []string{f16, q8, q4} {
		t.Run("verify "+filepath.Base(model), func(t *testing.T) {
			p.report(t, 0, new(any), "verify", model, "-p", short, "--device", "none")
			p.report(t, 0, new(any), "verify", model, "-p", short, "--device", "Vulkan0", "--batches", "1,8,32")
		})
	}
	t.Run("cooperative matrices", func(t *testing.T) {
		disablesThem := func(setting string) bool { return strings.Contains(setting, "COOPMAT") }
		broken := runner{p.binary, slices.DeleteFunc(slices.Clone(p.env), disablesThem)}
		var report struct {
			Batches []struct{ Sites []siteReport }
		}
		broken.report(t, 1, &report, "verify", f16, "-p", short, "--batches", "65")
		first := report.Batches[0].Sites[0]
		if first.Site != "blk.0.attn_q" || first.Worst.Outcome != "wrong" {
			t.Errorf("got %+v", first)
		}
	})
	t.Run("compare", func(t *testing.T) {
		p.report(t, 0, new(any), "compare", q4, "-p", short, "--device", "none",
			"--b-env", "OMP_DYNAMIC=false", "--identical")
		var report struct{ Logits measure.Logits }
		p.report(t, 1, &report, "compare", f16, "-p", text, "--device", "none",
			"--b-model", q4, "--second-half", "-c", "128")
		perplexity.Measure(t, f16, q4, text, 128).Agrees(t, report.Logits, 1)
	})
}

// simulate passes f16 and 2^-6, and loses what prescale predicts further down.
func (p runner) simulate(t *testing.T, model, text string) {
	t.Helper()
	var measured struct {
		Narrowings []struct {
			Verdict string
			Sites   []siteReport
		}
	}
	p.report(t, 1, &measured, "simulate", model, "-p", text, "--device", "none", "--prescale", "f16,2^-6,2^-12,2^-16")
	trials := measured.Narrowings
	if trials[0].Verdict != "pass" || trials[1].Verdict != "pass" {
		t.Errorf("f16 is a %s, and 2^-6 a %s", trials[0].Verdict, trials[1].Verdict)
	}
	type cost struct{ Prescale, NMSE float64 }
	var predicted struct{ Prescales []cost }
	saved := filepath.Join(t.TempDir(), "profile.arrow")
	p.report(t, 0, new(any), model, "-p", text, "--device", "none", "-o", saved)
	p.report(t, 0, &predicted, "prescale", saved)
	for i, prescale := range []float64{0x1p-12, 0x1p-16} {
		var worst float64
		for _, s := range measured.Narrowings[2+i].Sites {
			worst = max(worst, s.Worst.NMSE)
		}
		row := slices.IndexFunc(predicted.Prescales, func(c cost) bool { return c.Prescale == prescale })
		want := predicted.Prescales[row].NMSE
		t.Logf("at %g the NMSE is %.3g, and %.3g was predicted", prescale, worst, want)
		if !(math.Abs(math.Log2(worst/want)) <= 1) {
			t.Error("that is not within 2x")
		}
	}
}
