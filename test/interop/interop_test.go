// Package interop checks that other people's tools read a real run's profile.
package interop

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
)

// A reportRow has a row's figures. Where its extremes are is left out, since of
// equal values a report names the first in the file.
type reportRow struct {
	Kind                   string
	Roles                  []string
	Columns                int
	Min, P1, P50, P99, Max float32
}

// run decodes a command's output, which is JSON, into result.
func run(t *testing.T, result any, name string, args ...string) {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(out, result)
	}
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
}

func TestNumpyGetsTheSameFigures(t *testing.T) {
	python, err := testenv.FetchPython(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	model := filepath.Join(dir, "moe.gguf")
	profile := filepath.Join(dir, "model.arrow")
	rangeprof := testenv.Binary(t)
	if err := synth.MoE().Write(model); err != nil {
		t.Fatal(err)
	}

	var report struct{ Rows []reportRow }
	run(t, &report, rangeprof, model, "-p", strings.Repeat(synth.DemoPrompt, 50), "-c", "300", "-o", profile,
		"--llama", testenv.Engine(t, testenv.Pinned).Dir, "--device", "none", "--format", "json")
	var theirs struct {
		Format int
		Types  map[string]string
		Roles  map[string]struct {
			Columns int
			Figures [5]float32
		}
	}
	run(t, &theirs, python, "-s", "figures.py", profile)

	runManual(t, python, dir)
	checkRewrites(t, python, rangeprof, profile)

	for _, row := range report.Rows {
		if row.Kind != "input" {
			continue
		}
		for _, role := range row.Roles {
			got := theirs.Roles[role]
			want := [5]float32{row.Min, row.P1, row.P50, row.P99, row.Max}
			if got.Columns != row.Columns || got.Figures != want {
				t.Errorf("%s: numpy gets %v, and the report has %v", role, got, row)
			}
			delete(theirs.Roles, role)
		}
	}
	if len(report.Rows) == 0 || len(theirs.Roles) > 0 || theirs.Format != 2 {
		t.Errorf("format %d, with %d rows in the report, which lacks %v", theirs.Format, len(report.Rows), theirs.Roles)
	}
	for prefix, names := range map[string]string{
		"dictionary<values=string": "kind site role phase",
		"bool":                     "bound",
		"int32":                    "layer expert head prompt chunk position token nonfinite patch",
		"float":                    "max_abs rms",
	} {
		for name := range strings.FieldsSeq(names) {
			if !strings.HasPrefix(theirs.Types[name], prefix) {
				t.Errorf("%s is %q, want %s", name, theirs.Types[name], prefix)
			}
		}
	}
}

// checkRewrites has pyarrow save a profile again, faithfully and not.
func checkRewrites(t *testing.T, python, rangeprof, profile string) {
	t.Helper()
	dir := t.TempDir()
	const format1 = "../../cmd/rangeprof/testdata/format-1/whole.arrow"
	out, err := exec.CommandContext(t.Context(), python, "-s", "rewrite.py", profile, format1, dir).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	figures := func(path string) []reportRow {
		var report struct{ Rows []reportRow }
		run(t, &report, rangeprof, "report", path, "--format", "json")
		if len(report.Rows) == 0 {
			t.Errorf("the report of %s has no rows", path)
		}
		return report.Rows
	}
	want := figures(profile)
	for _, path := range glob(t, dir, "same-*") {
		if !reflect.DeepEqual(figures(path), want) {
			t.Errorf("%s has other figures", path)
		}
	}
	if !reflect.DeepEqual(figures(filepath.Join(dir, "format-1.arrow")), figures(format1)) {
		t.Error("the profile of format 1 has other figures")
	}
	for _, path := range glob(t, dir, "edited-*") {
		cmd := exec.CommandContext(t.Context(), rangeprof, "check", path, "--window", "0,1e9")
		out, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != 2 || !strings.Contains(string(out), "its digest") {
			t.Errorf("%s: %s, want 2\n%s", path, cmd.ProcessState, out)
		}
	}
}

func glob(t *testing.T, dir, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, pattern))
	if err != nil || len(paths) == 0 {
		t.Fatalf("there is no %s: %v", pattern, err)
	}
	return paths
}

// runManual runs the Python examples of the manual in a folder with a model.arrow.
func runManual(t *testing.T, python, dir string) {
	t.Helper()
	page, err := os.ReadFile("../../docs/profile-format.md")
	examples := regexp.MustCompile("(?s)```python\n(.*?)```").FindAllSubmatch(page, -1)
	if err != nil || len(examples) < 2 {
		t.Fatalf("found %d examples: %v", len(examples), err)
	}
	for _, example := range examples {
		cmd := exec.CommandContext(t.Context(), python, "-s", "-c", string(example[1]))
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		if err != nil || !strings.Contains(string(out), "ffn_") {
			t.Errorf("%s: %v\n%s", example[1], err, out)
		}
	}
}
