//go:build cgo

// Package attach profiles a program that uses ggml, without changing it.
//
// The program starts with a small shim preloaded, which loads cmd/librangeprof
// at its first graph. Every ggml scheduler or backend, in the program or in a child
// of it, then connects to a socket here, and their columns go into one profile.
// If no package has installed that library, build.go builds it from the source.
package attach

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rangeprof/rangeprof/internal/attach/inside"
	"github.com/rangeprof/rangeprof/profile"
)

// A Job is a program to profile.
type Job struct {
	Command  *exec.Cmd // not yet started
	Library  Library
	Kinds    []profile.Kind // besides input, which is always recorded
	Every    int            // watch one batch in this many, at least 1
	HostOnly bool           // reduce nothing on a device

	// Describe gives the facts of an engine's library and of a model's file, which
	// is empty if it is not known.
	Describe func(library, model string) (profile.Engine, profile.Model)
	// Fault is called with the first NaN, inf or clamp, as it happens.
	Fault func(profile.Fault)
}

// Record runs the job until its program ends, and returns the path of the profile
// that it sealed, or "". Run has the facts that are known beforehand, and create
// starts the profile. A program that fails gives an error and a partial profile.
func Record(job Job, run profile.Run, create func(profile.Run) (*profile.Writer, error)) (path string, err error) {
	p := newPool(job, run)
	p.out, err = create(p.run)
	if err != nil {
		return "", err
	}
	defer p.out.Discard()
	if err := job.watch(p); err != nil {
		return "", err
	}
	var failure error
	state := job.Command.ProcessState
	program := p.run.Program
	program.Status = state.String()
	if !state.Success() {
		failure = fmt.Errorf("%s ended with %s", program.Name, state)
		p.run.Stopped = "the program ended with " + program.Status
	}
	if p.err == nil && !p.judgeable {
		p.err = noProfileError(job.Command.Path, p)
	}
	if !p.worked {
		p.stop("it ran so few tokens that all may be warm-ups, and telling needs the model file, which was not found")
	}
	if failure != nil || p.trouble != "" {
		p.out.KeepExisting() // -o asked for an earlier profile to be replaced by a complete one
	}
	if p.err == nil {
		p.err = p.out.Update(p.run)
	}
	if p.err == nil {
		p.err = p.out.Seal()
	}
	if p.err != nil {
		return "", errors.Join(failure, p.err)
	}
	return p.out.Path(), failure
}

// watch runs the program, and fills the pool.
func (job Job) watch(p *pool) error {
	dir, err := privateDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "socket")
	missed := filepath.Join(dir, "missed")
	if err := job.preload(dir, socket, missed); err != nil {
		return err
	}
	s, err := serve(socket, p)
	if err != nil {
		return err
	}
	scanner, err := newScanner(missed+"-files", job.Library.shim(), job.Command.Path)
	if err != nil {
		s.stop()
		return err
	}
	childRuns, err := execute(job.Command, missed, scanner)
	scanner.stop()
	stayedOpen := s.stop()
	if stayedOpen || childRuns {
		p.stop("a process that the program started was still running when it ended")
	}
	if err == nil && childDied(missed, job.Command.Process) {
		p.stop("a process that the program started was killed or crashed")
	}
	if text, _ := os.ReadFile(missed); len(text) > 0 { // there is seldom such a file
		reason, _, _ := strings.Cut(string(text), "\n")
		p.stop(reason)
	}
	if reason := scanner.missed(p.bases); reason != "" {
		p.stop(reason)
	}
	p.describing.Wait()
	return err
}

// privateDir makes a folder that only this user can enter. A socket's path has
// 108 bytes at most, and LD_PRELOAD cannot quote a space or a colon.
func privateDir() (string, error) {
	parent := os.TempDir()
	if len(parent) > 64 || strings.ContainsAny(parent, " :") || !filepath.IsAbs(parent) {
		parent = "/tmp"
	}
	return os.MkdirTemp(parent, "rangeprof")
}

func (job Job) preload(dir, socket, missed string) error {
	if os.Getenv(inside.Variable) != "" {
		return errors.New("this process is already under rangeprof attach, which sees its children too; " +
			"run the program as it is")
	}
	settings, err := json.Marshal(inside.Settings{
		Socket: socket, Missed: missed, Kinds: job.Kinds, Every: job.Every, HostOnly: job.HostOnly,
	})
	shim := job.Library.shim()
	if err == nil && strings.ContainsAny(shim, " :") {
		shim = filepath.Join(dir, shimName)
		err = os.Symlink(job.Library.shim(), shim)
	}
	// A sanitizer's runtime insists on being first.
	preloads := strings.TrimPrefix(os.Getenv("LD_PRELOAD")+":"+shim, ":")
	job.Command.Env = append(job.Command.Environ(), "LD_PRELOAD="+preloads,
		inside.Variable+"="+string(settings), inside.Variable+"_MISSED="+missed,
		inside.Variable+"_LIBRARY="+job.Library.library())
	return err
}

// execute runs the program, and reports whether some process that it started
// still runs after it. Mark is in their environment, and in no other process's.
func execute(program *exec.Cmd, mark string, scanner *scanner) (bool, error) {
	relay := catchSignals()
	defer relay.stop()
	alive, inherited, err := os.Pipe()
	if err != nil {
		return false, err
	}
	defer alive.Close()
	inheritedFD := inherited.Fd()
	// ExtraFiles would take descriptor 3, which the user may have opened for it.
	_, err = unix.FcntlInt(inheritedFD, unix.F_SETFD, 0)
	if err == nil {
		scanner.prepare(inheritedFD)
		err = program.Start()
	}
	inherited.Close()
	if err != nil {
		return false, fmt.Errorf("cannot start the program: %w", err)
	}
	scanner.follow(program.Process.Pid)
	go relay.forwardTo(program.Process)
	err = program.Wait()
	if program.ProcessState == nil {
		return false, err
	}
	return childStillRuns(alive, mark), nil
}
