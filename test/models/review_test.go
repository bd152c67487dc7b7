//go:build models

package models

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/testenv"
)

// withoutFigures drops what may differ between machines: figures, and the spaces that align them.
func withoutFigures(text string) string {
	return strings.Join(strings.Fields(regexp.MustCompile(`\d[\d.]*(e-?\d+)?`).ReplaceAllString(text, "0")), " ")
}

// This runs each command of the guide and of the README, and looks for the output that they show.
func TestTheDocsShowWhatTheCommandsPrint(t *testing.T) {
	w := newPythonEnv(t)
	dir := t.TempDir()
	_, smol := w.convert(t, "HuggingFaceTB/SmolLM2-135M-Instruct")
	_, minilm := w.convert(t, "sentence-transformers/all-MiniLM-L6-v2")
	_, t5 := w.convert(t, "google/flan-t5-base")
	run(t, "ln", "-s", quantize(t, smol, "Q4_K_M"), minilm, t5, quantize(t, t5, "F16"), quantize(t, t5, "Q8_0"), dir)
	run(t, "cp", "prompt.txt", "translate.txt", dir)
	run(t, "go", "run", "../../examples/edges", dir)
	t.Setenv("PATH", filepath.Dir(testenv.Binary(t))+string(os.PathListSeparator)+os.Getenv("PATH"))
	t.Setenv("RANGEPROF_LLAMA", testenv.Engine(t, testenv.Pinned).Dir)

	t.Run("README", func(t *testing.T) { runPage(t, "README.md", dir, 3) })
	t.Run("guide", func(t *testing.T) { runPage(t, "docs/guide.md", dir, 15) })
}

// showsFailure matches the output of a command that exits 1: a failed gate, or a fault.
var showsFailure = regexp.MustCompile(`FAIL|The model still breaks`)

func runPage(t *testing.T, name, dir string, leastSteps int) {
	t.Helper()
	env := append(os.Environ(), testenv.Lavapipe(t)...)
	page, err := os.ReadFile("../../" + name)
	must(t, err)
	steps := regexp.MustCompile("(?m)^\\$ (.*)\n((?:[^$`\n].*\n|\n)*)").FindAllStringSubmatch(string(page), -1)
	if len(steps) < leastSteps {
		t.Fatalf("the page has only %d commands", len(steps))
	}
	for _, step := range steps {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", step[1])
		shown := step[2]
		want := 0
		cmd.Dir = dir
		cmd.Env = env
		if showsFailure.MatchString(shown) {
			want = 1
		}
		got, err := cmd.Output()
		if cmd.ProcessState.ExitCode() != want {
			t.Fatalf("%s: %v, want status %d\n%s", step[1], err, want, got)
		}
		for piece := range strings.SplitSeq(shown, "…") {
			if !strings.Contains(withoutFigures(string(got)), withoutFigures(piece)) {
				t.Errorf("%s: the page shows\n%s\nand it prints\n%s", step[1], piece, got)
			}
		}
	}
}
