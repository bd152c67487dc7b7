//go:build models

package models

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/testenv"
)

// Vulkan really clamps a result of flan-t5-base, though each of its inputs fits f16.
func TestABareCheckFailsOnlyTheModelThatBreaks(t *testing.T) {
	w := newPythonEnv(t)
	rangeprof := testenv.Binary(t)
	t.Setenv("RANGEPROF_LLAMA", testenv.Engine(t, testenv.Pinned).Dir)
	for _, c := range []struct {
		repo   string
		status int
		says   string
	}{
		{"HuggingFaceTB/SmolLM2-135M-Instruct", 0, "PASS"},
		{"sentence-transformers/all-MiniLM-L6-v2", 0, "PASS"},
		{"google/flan-t5-base", 1, "Vulkan and WebGPU: "},
	} {
		_, f32 := w.convert(t, c.repo)
		profile := filepath.Join(t.TempDir(), "p.arrow")
		run(t, rangeprof, quantize(t, f32, "F16"), "--prompt", "translate.txt", "--device", "none", "-o", profile)
		check := exec.CommandContext(t.Context(), rangeprof, "check", profile)
		printed, _ := check.CombinedOutput() // the status says more
		if check.ProcessState.ExitCode() != c.status || !strings.Contains(string(printed), c.says) {
			t.Errorf("%s: check exits %d, want %d:\n%s", c.repo, check.ProcessState.ExitCode(), c.status, printed)
		}
	}
}
