//go:build linux && cgo

// Package faults does to real runs what machines and people do to them, at
// random moments, and checks what must hold all the same. make test-faults runs
// a thousand trials.
package faults

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

var trials = flag.Int("trials", 28, "how many faults to try")

// A fixture has what all trials share.
type fixture struct {
	binary, model, engine, cache string
	earlier                      []byte        // a whole profile
	columns                      int64         // how many rows that has
	duration                     time.Duration // of a run that nothing disturbs
}

// A trial is one fault, in a folder of its own that has an earlier out.arrow.
type trial struct {
	*testing.T
	*fixture
	dir    string
	random *rand.Rand
	// mayLeaveTempFile says that the fault can keep rangeprof from cleaning up.
	mayLeaveTempFile bool
}

var prompt = strings.Repeat(synth.DemoPrompt+" ", 12)

// command returns a gated run, whose processes can be known by their environment.
func (t trial) command(args ...string) *exec.Cmd {
	args = append(args, "-p", prompt, "-c", "128", "-ub", "32", "-t", "1", "--device", "none", "--prescale", "1")
	cmd := exec.Command(t.binary, args...)
	cmd.Dir = t.dir
	cmd.Stderr = &bytes.Buffer{}
	cmd.Env = append(os.Environ(), "RANGEPROF_LLAMA="+t.engine, "RANGEPROF_CACHE="+t.cache, "TRIAL="+t.dir)
	return cmd
}

// processes returns the ids of the trial's processes whose environment has marker.
func (t trial) processes(marker string) (pids []int) {
	environments, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range environments {
		data, _ := os.ReadFile(path)
		if bytes.Contains(data, []byte("TRIAL="+t.dir+"\x00")) && bytes.Contains(data, []byte(marker)) {
			var pid int
			_, _ = fmt.Sscanf(path, "/proc/%d/", &pid)
			pids = append(pids, pid)
		}
	}
	return pids
}

// rows returns how many rows a profile has, which must be readable.
func (t trial) rows(path string) (rows int64) {
	p, err := profile.Open(path)
	if err == nil {
		defer p.Close()
		err = p.Scan(t.Context(), func(b *profile.Block) error {
			rows += int64(b.Len())
			return nil
		})
	}
	if err != nil {
		t.Errorf("%s cannot be read: %v", filepath.Base(path), err)
	}
	return rows
}

func (t trial) status(args ...string) int {
	cmd := exec.Command(t.binary, args...)
	_ = cmd.Run() // the status says it all
	return cmd.ProcessState.ExitCode()
}

// checkExit checks how a run ended. It passed only if it saved every row, and
// otherwise it was killed or it said why, once.
func (t trial) checkExit(cmd *exec.Cmd, output string) {
	stderr := fmt.Sprint(cmd.Stderr)
	status := cmd.ProcessState.ExitCode()
	switch {
	case strings.Contains(stderr, "goroutine"):
		t.Errorf("there is a stack trace:\n%s", stderr)
	case status == 0 && output != "" && t.rows(filepath.Join(t.dir, output)) != t.columns:
		t.Errorf("it passed without all its rows:\n%s", stderr)
	case status == 1 || status == 2 && strings.Count("\n"+stderr, "\nrangeprof: ") != 1:
		t.Errorf("exit status %d:\n%s", status, stderr)
	}
}

// checkFolder checks what a trial has left.
func (t trial) checkFolder() {
	for deadline := time.Now().Add(time.Minute); len(t.processes("")) > 0; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("processes %v are left", t.processes(""))
		}
	}
	kept, _ := os.ReadFile(filepath.Join(t.dir, "dense.arrow"))
	if !bytes.Equal(kept, t.earlier) {
		t.Error("an earlier profile was changed")
	}
	entries, _ := os.ReadDir(t.dir)
	for _, entry := range entries {
		path := filepath.Join(t.dir, entry.Name())
		info, _ := entry.Info()
		const nothingYet = 64 // bytes: a spool that has no facts in it
		ext := filepath.Ext(path)
		switch {
		case strings.HasPrefix(entry.Name(), ".rangeprof-") && t.mayLeaveTempFile:
			// This is the profile, before it got its name.
		case ext != ".arrow" && ext != ".spool":
			t.Errorf("%s is left", entry.Name())
		case ext == ".arrow" || info.Size() > nothingYet:
			whole := t.rows(path) == t.columns
			status := t.status("check", path)
			if status == 1 || status == 0 && !whole || status != 0 && ext == ".arrow" && entry.Name() == "out.arrow" {
				t.Errorf("check %s exits %d; it has all its rows: %v", entry.Name(), status, whole)
			}
		}
	}
}

func newFixture(t *testing.T) *fixture {
	dir := t.TempDir()
	l := &fixture{
		binary: testenv.Binary(t),
		model:  filepath.Join(dir, "dense.gguf"),
		engine: testenv.Engine(t, testenv.Pinned).Dir,
		cache:  t.TempDir(),
	}
	if err := synth.Dense().Write(l.model); err != nil {
		t.Fatal(err)
	}
	first := trial{T: t, fixture: l, dir: dir}
	for range 2 { // the first one hashes the engine
		cmd := first.command(l.model, "-o", "out.arrow")
		began := time.Now()
		if err := cmd.Run(); err != nil {
			t.Fatalf("%v\n%s", err, cmd.Stderr)
		}
		l.duration = time.Since(began)
	}
	l.columns = first.rows(filepath.Join(dir, "out.arrow"))
	l.earlier, _ = os.ReadFile(filepath.Join(dir, "out.arrow"))
	return l
}

func TestFaults(t *testing.T) {
	l := newFixture(t)
	names := slices.Sorted(maps.Keys(faults))
	for i := range *trials {
		name := names[i%len(names)]
		t.Run(fmt.Sprintf("%d %s", i, name), func(t *testing.T) {
			tr := trial{T: t, fixture: l, dir: t.TempDir(), random: rand.New(rand.NewPCG(uint64(i), 0))}
			tr.mayLeaveTempFile = name == "kill rangeprof" || name == "make the folder read-only"
			for _, earlier := range []string{"dense.arrow", "out.arrow"} {
				if err := os.WriteFile(filepath.Join(tr.dir, earlier), l.earlier, 0o666); err != nil {
					t.Fatal(err)
				}
			}
			faults[name](tr)
			tr.checkFolder()
		})
	}
}
