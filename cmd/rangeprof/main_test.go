package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestMain puts rangeprof on PATH, for scripts and for exec.Command alike.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"rangeprof": main})
}

// scriptExits is the script command "exits STATUS PROGRAM ARGS...". The
// built-in "! exec" cannot tell a failed gate from a refusal.
func scriptExits(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: exits STATUS PROGRAM ARGS...")
	}
	status := 0
	if err := ts.Exec(args[1], args[2:]...); err != nil {
		exit, ok := err.(*exec.ExitError) //nolint:errorlint // Exec returns Wait's error as it is
		if !ok {
			ts.Fatalf("%v", err)
		}
		status = exit.ExitCode()
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

func TestClosedPipeIsAnError(t *testing.T) {
	dir := t.TempDir()
	if err := writeSamples(dir); err != nil {
		t.Fatal(err)
	}
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	r.Close()
	defer w.Close()
	var stderr strings.Builder
	cmd := exec.Command("rangeprof", "check", filepath.Join(dir, "healthy.arrow"))
	cmd.Stdout = w
	cmd.Stderr = &stderr
	err = cmd.Run()
	if cmd.ProcessState.ExitCode() != 2 || !strings.HasPrefix(stderr.String(), "rangeprof: cannot write the report") {
		t.Errorf("got %v and %q, want status 2 and the cause", err, stderr.String())
	}
}

func TestVersionGivesTheCommitOnce(t *testing.T) {
	const commit = "0123456789abcdef0123456789abcdef01234567"
	for module, want := range map[string]string{
		"(devel)":                            "devel (0123456789ab)",
		"v1.2.0":                             "v1.2.0 (0123456789ab)",
		"v0.0.0-20260101000000-0123456789ab": "v0.0.0-20260101000000-0123456789ab",
	} {
		info := &debug.BuildInfo{
			Main: debug.Module{Version: module}, Settings: []debug.BuildSetting{{Key: "vcs.revision", Value: commit}},
		}
		if got := versionOf(info); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
