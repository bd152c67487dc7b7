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

// This runs each command of the review and of the README, and looks for the output that they show.
func TestTheDocsShowWhatTheCommandsPrint(t *testing.T) {
	w := newPythonEnv(t)
	dir := t.TempDir()
	_, smol := w.convert(t, "HuggingFaceTB/SmolLM2-135M-Instruct")
	_, minilm := w.convert(t, "sentence-transformers/all-MiniLM-L6-v2")
	_, t5 := w.convert(t, "google/flan-t5-base")
	run(t, "ln", "-s", quantize(t, smol, "Q4_K_M"), minilm, t5, dir)
	run(t, "cp", "prompt.txt", dir)
	run(t, "go", "run", "../../examples/edges", dir)
	t.Setenv("PATH", filepath.Dir(testenv.Binary(t))+string(os.PathListSeparator)+os.Getenv("PATH"))
	t.Setenv("RANGEPROF_LLAMA", testenv.Engine(t, testenv.Pinned).Dir)

	runPage(t, "docs/guide.md", dir, 10)

	run(t, "mkdir", "-p", filepath.Join(dir, "test/models"))
	run(t, "cp", "prompt.txt", "translate.txt", filepath.Join(dir, "test/models"))
	run(t, "ln", "-s", smol, dir)
	runPage(t, "README.md", dir, 1)
}

func runPage(t *testing.T, name, dir string, leastSteps int) {
	t.Helper()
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
		if strings.Contains(shown, "FAIL") {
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
