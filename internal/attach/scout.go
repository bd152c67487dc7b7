//go:build cgo

package attach

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// The scout rests ten times as long as its last round took, within these limits.
// Loading ggml and running a graph takes a few milliseconds at the least.
const (
	shortestRest = time.Millisecond
	longestRest  = 20 * time.Millisecond
)

// A scout looks for the ggml that the shim cannot get in front of: a copy within a
// program or library, and any in a process that has lost the preload.
//
// The shim shows it each file that a hooked process runs or loads. What is started
// behind libc's back, as by Go, it finds in /proc. Tracing the program would miss
// nothing, but would break setuid programs, debuggers and sanitizers under it.
type scout struct {
	shown  string // the folder in which the shim puts links to files
	shim   string
	finder finder

	pipePath, pipe string // what the program's processes inherit: where in /proc/PID, and what it links to
	processes      map[int]*process
	links          map[string]bool // those in shown that have been followed
	sightings      map[sighting]*code
	closed         string // a process that could not be looked into

	work sync.WaitGroup
	done chan struct{}
}

// A sighting is a file of code, in a process that has the shim or lacks it.
type sighting struct {
	path   string
	id     string // tells the files that have had this path apart
	hooked bool
	mapped bool // it was found in /proc, and not shown by the shim
}

// A process is any on the machine.
type process struct {
	ours bool   // it is the program, or descends from it
	size string // of its address space at the last look; an exec or a new library changes it
}

func newScout(shown, shim, program string) (*scout, error) {
	shim, err := filepath.EvalSymlinks(shim)
	if err != nil {
		return nil, err
	}
	s := &scout{
		shown: shown, shim: shim, done: make(chan struct{}),
		processes: map[int]*process{}, links: map[string]bool{}, sightings: map[sighting]*code{},
	}
	if path, err := filepath.EvalSymlinks(program); err == nil && isELF(path) {
		s.see(sighting{path: path, hooked: true})
	}
	return s, os.Mkdir(shown, 0o700)
}

// prepare notes the processes from before the program, and a pipe that it will inherit.
func (s *scout) prepare(pipe uintptr) {
	s.pipePath = fmt.Sprint("fd/", pipe)
	s.pipe, _ = os.Readlink("/proc/self/" + s.pipePath) // without it only parents tell
	for _, pid := range livePIDs() {
		s.processes[pid] = &process{}
	}
}

// follow looks at the program and its descendants until stop.
func (s *scout) follow(program int) {
	s.processes[program] = &process{ours: true}
	s.work.Go(func() {
		for {
			start := time.Now()
			s.round()
			select {
			case <-s.done:
				s.round()
				return
			case <-time.After(min(max(10*time.Since(start), shortestRest), longestRest)):
			}
		}
	})
}

func (s *scout) stop() {
	close(s.done)
	s.work.Wait()
	s.finder.wait()
}

func (s *scout) round() {
	pids := livePIDs()
	maps.DeleteFunc(s.processes, func(pid int, _ *process) bool {
		_, alive := slices.BinarySearch(pids, pid)
		return !alive
	})
	for _, pid := range pids {
		if p := s.process(pid); p.ours {
			s.look(pid, p)
		}
	}
	links, _ := os.ReadDir(s.shown) // the folder is ours
	for _, link := range links {
		if s.links[link.Name()] {
			continue
		}
		s.links[link.Name()] = true
		if path, err := os.Readlink(filepath.Join(s.shown, link.Name())); err == nil {
			s.see(sighting{path: path, id: link.Name(), hooked: true})
		}
	}
}

// process returns what is known of a process. An orphan is known by the pipe.
func (s *scout) process(pid int) *process {
	if p := s.processes[pid]; p != nil {
		return p
	}
	p := &process{}
	s.processes[pid] = p
	if status, ok := statusOf(pid); ok {
		held, _ := os.Readlink(procPath(pid, s.pipePath)) // most have no such descriptor
		p.ours = s.process(status.parent).ours || held != "" && held == s.pipe
	}
	return p
}

// look notes the code that a process has mapped, if that may have changed.
func (s *scout) look(pid int, p *process) {
	status, ok := statusOf(pid)
	if !ok || status.size == p.size {
		return
	}
	p.size = status.size
	text, err := os.ReadFile(procPath(pid, "maps"))
	if errors.Is(err, fs.ErrPermission) && status.size != "0" { // one that has ended has no size
		s.closed = status.name
	}
	if !strings.Contains(string(text), "[stack]") { // it ended or ran exec while the list was read
		return
	}
	// The loader maps the shim before the libraries that a program needs.
	hooked := strings.Contains(string(text), s.shim)
	for line := range strings.Lines(string(text)) {
		fields, path, isFile := strings.Cut(strings.TrimSuffix(line, "\n"), "/")
		// These are the addresses, permissions, offset, device and inode.
		if f := strings.Fields(fields); isFile && len(f) == 5 && strings.Contains(f[1], "x") {
			s.see(sighting{path: "/" + path, id: f[4], hooked: hooked, mapped: true})
		}
	}
}

func (s *scout) see(at sighting) {
	if s.sightings[at] == nil {
		s.sightings[at] = s.finder.examine(at.path)
	}
}

// missed says, after stop, why some graphs may have run unseen, or returns "". Watched
// are the libraries whose graphs were watched.
func (s *scout) missed(watched []string) string {
	var reasons []string
	for at, file := range s.sightings {
		name := filepath.Base(at.path)
		switch {
		// A driver's compiled code is mapped from files that have no name.
		case file == unreadable && !at.mapped && !s.finder.knows(at.path):
			reasons = append(reasons, name+" was gone before it could be checked for a copy of ggml")
		case !file.hasGGML:
		case !strings.HasPrefix(name, "libggml") && !slices.Contains(watched, at.path):
			reasons = append(reasons, name+" has a copy of ggml within it, which cannot be watched: "+buildShared)
		case !at.hooked:
			reasons = append(reasons, "a process loaded "+name+" without rangeprof's LD_PRELOAD; "+
				"have what starts it pass its environment on")
		}
	}
	switch {
	case len(reasons) > 0:
		return slices.Min(reasons)
	case s.closed != "":
		return s.closed + " ran with other privileges, and could not be checked for ggml"
	}
	return ""
}

func procPath(pid int, name string) string { return filepath.Join("/proc", strconv.Itoa(pid), name) }

// livePIDs lists the machine's processes, in order.
func livePIDs() (pids []int) {
	entries, _ := os.ReadDir("/proc") // without it the shim's links are all there is
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

// A status is a part of /proc/PID/stat.
type status struct {
	name, size string
	parent     int
}

func statusOf(pid int) (status, bool) {
	const parentField, sizeField = 1, 20          // counted from after the name
	text, _ := os.ReadFile(procPath(pid, "stat")) // it may have ended
	line := string(text)
	open, shut := strings.Index(line, "("), strings.LastIndex(line, ")")
	fields := strings.Fields(line[shut+1:])
	if open < 0 || shut < open || len(fields) <= sizeField {
		return status{}, false
	}
	parent, err := strconv.Atoi(fields[parentField])
	return status{name: line[open+1 : shut], size: fields[sizeField], parent: parent}, err == nil
}
