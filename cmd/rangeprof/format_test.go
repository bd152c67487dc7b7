package main

import (
	"bytes"
	"encoding/csv"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/reports"
)

// format1 holds what the release be9da4b saved from the demo's model, and the
// reports that it printed for those files. unsealed.bin is the spool of a run whose
// disk filled as it sealed. The files stand for users' own, so a test that fails
// here is never fixed by changing them.
const format1 = "testdata/format-1"

// rangeFigures are the CSV columns that no gate has a say in.
const rangeFigures = "columns zero nonfinite clamped bounds min p1 p50 p99 max site"

func rangeprofExits(t *testing.T, status int, args ...string) (stdout []byte, stderr string) {
	t.Helper()
	var messages strings.Builder
	cmd := exec.CommandContext(t.Context(), "rangeprof", args...)
	cmd.Dir = format1
	cmd.Stderr = &messages
	stdout, _ = cmd.Output()
	if got := cmd.ProcessState.ExitCode(); got != status {
		t.Fatalf("%s exits %d, want %d:\n%s", args, got, status, &messages)
	}
	return stdout, messages.String()
}

func readFormat1(t *testing.T, name string) []byte {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(format1, name))
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// csvCells returns a report's cells by kind and roles, and then by heading.
func csvCells(t *testing.T, text []byte) map[string]map[string]string {
	t.Helper()
	records, err := csv.NewReader(bytes.NewReader(text)).ReadAll()
	if err != nil || len(records) < 2 {
		t.Fatalf("%v:\n%s", err, text)
	}
	rows := map[string]map[string]string{}
	for _, record := range records[1:] {
		row := map[string]string{}
		for i, heading := range records[0] {
			row[heading] = record[i]
			if number, err := strconv.ParseFloat(record[i], 64); err == nil {
				row[heading] = strconv.FormatFloat(number, 'g', -1, 64)
			}
		}
		rows[row["kind"]+" "+row["roles"]] = row
	}
	return rows
}

func wantFigures(t *testing.T, saved, headings string, args ...string) {
	t.Helper()
	report, _ := rangeprofExits(t, 0, append(args, "--format", "csv")...)
	got := csvCells(t, report)
	for name, want := range csvCells(t, readFormat1(t, saved)) {
		for heading := range strings.FieldsSeq(headings) {
			if got[name][heading] != want[heading] || want[heading] == "" {
				t.Errorf("%s: the %s of %s is %q, and was %q", args, heading, name, got[name][heading], want[heading])
			}
		}
	}
}

func wantFormat1(t *testing.T, path string) {
	t.Helper()
	p, err := profile.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	if p.Run.Format != 1 || p.Run.KnowsKind(profile.Weight) {
		t.Errorf("%s opens as format %d", path, p.Run.Format)
	}
}

func TestFormat1FilesGiveTheSameFigures(t *testing.T) {
	for name, saved := range map[string]string{
		"whole.arrow": "whole.csv", "unsealed.bin": "whole.csv", "shard-1.arrow": "shard-1.csv",
	} {
		wantFigures(t, saved, rangeFigures, "report", name, "--show", "all")
		wantFormat1(t, filepath.Join(format1, name))
	}
}

func TestAFormat1PolicyGivesTheSameVerdicts(t *testing.T) {
	wantFigures(t, "policy.csv", rangeFigures+" complete verdict", "check", "whole.arrow", "--policy", "policy.toml")
	// Its prescale now moves the limit of block sums and results, unless it names its kinds.
	inputsOnly := filepath.Join(t.TempDir(), "policy.toml")
	text := append([]byte("kinds = ['input']\n"), readFormat1(t, "policy.toml")...)
	if err := os.WriteFile(inputsOnly, text, 0o666); err != nil {
		t.Fatal(err)
	}
	wantFigures(t, "policy.csv", rangeFigures+" complete verdict low high below above",
		"check", "whole.arrow", "--policy", inputsOnly)
	rangeprofExits(t, 2, "check", "unsealed.bin", "--policy", "policy.toml")
	rangeprofExits(t, 1, "check", "whole.arrow")
}

func TestFormat1ShardsMergeAsFormat1(t *testing.T) {
	merged := filepath.Join(t.TempDir(), "merged.arrow")
	rangeprofExits(t, 0, "merge", "shard-2.arrow", "shard-1.arrow", "-o", merged)
	wantFormat1(t, merged)
	wantFigures(t, "whole.csv", rangeFigures+" complete", "report", merged, "--show", "all")
	rangeprofExits(t, 0, "check", merged, "--policy", "policy.toml")
}

func TestShardsOfTwoFormatsDoNotMerge(t *testing.T) {
	p, err := profile.Open(filepath.Join(format1, "shard-2.arrow"))
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	run := p.Run
	run.Format = profile.Format
	w, err := profile.Create(filepath.Join(t.TempDir(), "shard-2.arrow"), run)
	if err == nil {
		err = p.Scan(t.Context(), w.Append)
	}
	if err == nil {
		err = w.Seal()
	}
	if err != nil {
		t.Fatal(err)
	}
	merged := filepath.Join(t.TempDir(), "merged.arrow")
	_, stderr := rangeprofExits(t, 2, "merge", "shard-1.arrow", w.Path(), "-o", merged)
	if !strings.Contains(stderr, "profile format") {
		t.Error(stderr)
	}
}

func TestReportsOfFormat1AreStillRecognized(t *testing.T) {
	for _, name := range []string{"report.text", "report.md", "whole.csv"} {
		if text := readFormat1(t, name); !reports.IsReport(text, text) {
			t.Errorf("attach --report would not replace %s", name)
		}
	}
}
