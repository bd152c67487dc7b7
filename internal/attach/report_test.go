//go:build cgo && linux

package attach_test

import (
	"os"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/synth"
)

func TestAReportReplacesOnlyAReportAndOnlyWhenItIsReady(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	program := d.program("threads")
	d.must(os.WriteFile(d.path("notes.md"), []byte("# Mine\n"), 0o666))
	d.start(attached(shell("touch ran"), "--report", "notes.md")).exits(2, "not a report")
	if _, err := os.Stat(d.path("ran")); err == nil || d.read("notes.md") != "# Mine\n" {
		t.Error("the program ran, or the notes were harmed")
	}

	d.must(os.WriteFile(d.path("report"), nil, 0o600))
	d.start(attached(program, "--report", "report")).exits(0)
	earlier := d.read("report")
	d.start(attached([]string{"false"}, "--report", "report")).exits(2)
	if earlier == "" || d.read("report") != earlier {
		t.Errorf("the report went from %q to %q", earlier, d.read("report"))
	}
	d.start(attached(program, "--report", "report", "--format", "csv")).exits(0)
	info, err := os.Stat(d.path("report"))
	d.must(err)
	if !strings.HasPrefix(d.read("report"), "profile,") || info.Mode() != 0o600 {
		t.Errorf("the report has mode %v, and is %q", info.Mode(), d.read("report"))
	}

	d.start(attached(shell(`echo mine >late; "$@"`, program...), "--report", "late")).
		exits(2, "not a report", "out.arrow")
	if d.read("late") != "mine\n" {
		t.Error("a file that the program wrote was replaced")
	}
}

func TestAReportToStandardOutputFollowsTheProgramsOwn(t *testing.T) {
	d := cpuWorkdir(t, synth.Dense())
	program := shell(`echo first; "$@"`, d.program("threads")...)
	got := d.start(attached(program, "--report", "/dev/fd/1", "--format", "csv")).exits(0)
	if !strings.HasPrefix(got, "first\nprofile,") {
		t.Errorf("stdout is %q", got)
	}
}
