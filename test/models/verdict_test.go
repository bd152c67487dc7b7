//go:build models

package models

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/testenv"
)

func TestTheVerdictOnRealModelsComesFirst(t *testing.T) {
	w := newPythonEnv(t)
	binary := testenv.Binary(t)
	t.Setenv("RANGEPROF_LLAMA", testenv.Engine(t, testenv.Pinned).Dir)
	profile := func(repo, quantization, prompt string) string {
		_, f32 := w.convert(t, repo)
		path := filepath.Join(t.TempDir(), quantization+".arrow")
		run(t, binary, quantize(t, f32, quantization), "--prompt", prompt, "--device", "none", "-t", "1", "-o", path)
		return path
	}
	t5 := profile("google/flan-t5-base", "F16", "translate.txt")
	smol := profile("HuggingFaceTB/SmolLM2-135M-Instruct", "Q4_K_M", "prompt.txt")
	minilm := profile("sentence-transformers/all-MiniLM-L6-v2", "Q8_0", "prompt.txt")

	for _, format := range []string{"text", "md"} {
		top := strings.Join(strings.Split(run(t, binary, "report", t5, "--format", format), "\n")[:10], "\n")
		for _, want := range []string{"BREAKS", "Vulkan", "enc.blk.1.ffn_down", "Cures Vulkan"} {
			if !strings.Contains(top, want) {
				t.Errorf("%s starts without %q:\n%s", format, want, top)
			}
		}
	}
	check := exec.CommandContext(t.Context(), binary, "check", t5)
	if output, _ := check.CombinedOutput(); check.ProcessState.ExitCode() != 1 {
		t.Errorf("check should exit 1:\n%s", output)
	}

	// A model with nothing wrong gets a short report.
	report := run(t, binary, "report", smol)
	if strings.Count(report, "\n") > 35 || !strings.Contains(report, "\nFITS") {
		t.Errorf("got:\n%s", report)
	}
	if cached := run(t, binary, "check", smol, "--cache-type", "q8_0"); strings.Contains(cached, "lossy") {
		t.Errorf("a Q8_0 cache should give no finding:\n%s", cached)
	}
	if !strings.Contains(report, "a massive activation") || strings.Contains(report, "estimate") {
		t.Errorf("its first token is massive, and nothing grows:\n%s", report)
	}
	comment := run(t, binary, "report", smol, minilm, t5, "--prescale", "2^-6", "--format", "md")
	unfolded := regexp.MustCompile(`(?s)</summary>.*?</details>`).ReplaceAllString(comment, "")
	if lines := strings.Count(unfolded, "\n"); lines > 35 {
		t.Errorf("the comment has %d unfolded lines:\n%s", lines, unfolded)
	}
}
