//go:build cgo

package attach

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// exitTimeout is how long the program's children get to end after it.
const exitTimeout = 2 * time.Second

// childStillRuns waits for the processes that the program started, and reports whether
// one still runs. They inherit the other end of the pipe alive, which closes with the
// last. Some close it at once, as Python's do, and are known by having mark in
// their environment.
func childStillRuns(alive *os.File, mark string) bool {
	deadline := time.Now().Add(exitTimeout)
	if alive.SetReadDeadline(deadline) != nil {
		return true
	}
	if _, err := io.Copy(io.Discard, alive); err != nil {
		return true
	}
	// One that is in the middle of an exec has no environment, so look twice.
	for misses := 0; misses < 2; {
		switch {
		case !anyProcessHas(mark):
			misses++
		case time.Now().After(deadline):
			return true
		default:
			misses = 0
		}
		time.Sleep(10 * time.Millisecond)
	}
	return false
}

func anyProcessHas(mark string) bool {
	paths, _ := filepath.Glob("/proc/[0-9]*/environ") // the pattern is well formed
	return slices.ContainsFunc(paths, func(path string) bool {
		environment, _ := os.ReadFile(path) // it may have ended, or be another user's
		return bytes.Contains(environment, []byte(mark))
	})
}

// childDied reports whether a process other than the program, whose status is
// known, ended with a scheduler in use and without calling exit. The shim keeps a
// file named missed.PID for as long as that would be so.
func childDied(missed string, program *os.Process) bool {
	entries, _ := os.ReadDir(filepath.Dir(missed)) // the folder is ours
	return slices.ContainsFunc(entries, func(e os.DirEntry) bool {
		pid, ok := strings.CutPrefix(e.Name(), filepath.Base(missed)+".")
		return ok && pid != strconv.Itoa(program.Pid)
	})
}
