//go:build models

package models

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/fix/rescale"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/testenv"
)

// A fixReport is what the tests read of fix's JSON.
type fixReport struct {
	Files  []string
	Mended []struct {
		Site, Kind string
		Value      float64
	}
	Proof struct {
		Logits struct{ Positions, Differing int }
	}
}

func newRunner(t *testing.T) runner {
	t.Helper()
	t.Setenv("RANGEPROF_LLAMA", testenv.Engine(t, testenv.Pinned).Dir)
	return runner{testenv.Binary(t), testenv.Lavapipe(t)}
}

// fix mends a model on the CPU, and checks that stock llama.cpp gives the same text from both files.
func (p runner) fix(t *testing.T, model, prompt string) (path string, report fixReport) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "fixed.gguf")
	p.report(t, 0, &report, "fix", model, "-f", prompt, "-n", "16", "--device", "none", "-o", path)
	completion := func(model string) string {
		return run(t, testenv.Program(t, testenv.Pinned, "llama-completion"), "-m", model, "-f", prompt,
			"-n", "16", "--temp", "0", "--device", "none", "-no-cnv", "--no-display-prompt")
	}
	want := completion(model)
	if got := completion(path); got != want || strings.TrimSpace(want) == "" {
		t.Errorf("the new file writes %q, and the original %q", got, want)
	}
	return path, report
}

func TestFixMendsWhatVulkanClamps(t *testing.T) {
	_, f32 := newPythonEnv(t).convert(t, "google/flan-t5-base")
	p := newRunner(t)
	for _, quantization := range []string{"F16", "Q8_0", "Q4_K_M"} {
		t.Run(quantization, func(t *testing.T) {
			onVulkan := func(model string, status int) (report struct{ Reason string }) {
				p.report(t, status, &report, model, "-f", "translate.txt", "-n", "2", "--backend", "vulkan",
					"-o", filepath.Join(t.TempDir(), "profile.arrow"))
				return report
			}
			model := quantize(t, f32, quantization)
			reason := onVulkan(model, 1).Reason
			if !strings.Contains(reason, "clamped at 65504 at enc.blk.1.ffn_down") {
				t.Errorf("the original fails for another reason: %s", reason)
			}
			fixed, report := p.fix(t, model, "translate.txt")
			logits := report.Proof.Logits
			if quantization == "Q8_0" && (logits.Differing > 0 || logits.Positions == 0) {
				t.Errorf("the logits differ at %d of %d positions", logits.Differing, logits.Positions)
			}
			onVulkan(fixed, 0)
		})
	}
}

func TestFixMendsAPlantedInputExactly(t *testing.T) {
	_, f32 := newPythonEnv(t).convert(t, "HuggingFaceTB/SmolLM2-135M-Instruct")
	p := newRunner(t)
	var healthy fixReport
	unused := filepath.Join(t.TempDir(), "unused.gguf")
	p.report(t, 0, &healthy, "fix", quantize(t, f32, "Q4_K_M"), "-f", "prompt.txt", "--device", "none", "-o", unused)
	if _, err := os.Stat(unused); err == nil || len(healthy.Mended) > 0 {
		t.Errorf("a healthy model was mended: %+v", healthy)
	}

	_, report := p.fix(t, quantize(t, withLargeInput(t, f32), "Q4_K_M"), "prompt.txt")
	first := report.Mended[0]
	if first.Site != "blk.11.ffn_down" || first.Kind != "input" || !(first.Value > 9e4) {
		t.Errorf("it mended %+v", report.Mended)
	}
	if logits := report.Proof.Logits; logits.Differing > 0 || logits.Positions == 0 {
		t.Errorf("the logits differ at %d of %d positions", logits.Differing, logits.Positions)
	}
}

// withLargeInput returns SmolLM2 with its largest input, which is near 3000, 32 times as large.
func withLargeInput(t *testing.T, f32 string) string {
	t.Helper()
	model, err := gguf.Open(f32)
	must(t, err)
	var edits rescale.Edits
	for name, exponent := range map[string]int{"blk.11.ffn_up.weight": 5, "blk.11.ffn_down.weight": -5} {
		tensor, _ := model.Tensor(name)
		span := rescale.Span{Tensor: name, To: tensor.Elements()}
		edits.Changes = append(edits.Changes, rescale.Change{Span: span, Exponent: exponent})
	}
	draft, err := rescale.Write(t.Context(), model, filepath.Join(t.TempDir(), "planted-F32.gguf"), edits, nil)
	must(t, err)
	paths, err := draft.Commit()
	must(t, err)
	return paths[0]
}
