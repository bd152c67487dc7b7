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

// The scanner pauses ten times as long as its last scan took, within these limits.
// Loading ggml and running a graph takes a few milliseconds at the least.
const (
	minPause = time.Millisecond
	maxPause = 20 * time.Millisecond
)

// A scanner looks for the ggml that the shim cannot intercept: a copy within a
// program or library, and any in a process that has lost the preload.
//
// The shim reports each file that a hooked process runs or loads. What is started
// without libc, as by Go, it finds in /proc. Tracing the program would miss
// nothing, but would break setuid programs, debuggers and sanitizers under it.
type scanner struct {
	linkDir string // the folder in which the shim puts links to files
	shim    string
	finder  ggmlFinder

	pipePath, pipe string // what the program's processes inherit: where in /proc/PID, and what it links to
	processes      map[int]*process
	links          map[string]bool // those in linkDir that have been followed
	files          map[loadedFile]*codeFile
	inaccessible   string // a process whose memory map could not be read

	work sync.WaitGroup
	done chan struct{}
}

// A loadedFile is a file of code, in a process that has the shim or lacks it.
type loadedFile struct {
	path   string
	id     string // tells the files that have had this path apart
	hooked bool
	mapped bool // it was found in /proc, and not reported by the shim
}

// A process is any on the machine.
type process struct {
	ours bool   // it is the program, or descends from it
	size string // of its address space at the last scan; an exec or a new library changes it
}

func newScanner(linkDir, shim, program string) (*scanner, error) {
	shim, err := filepath.EvalSymlinks(shim)
	if err != nil {
		return nil, err
	}
	s := &scanner{
		linkDir: linkDir, shim: shim, done: make(chan struct{}),
		processes: map[int]*process{}, links: map[string]bool{}, files: map[loadedFile]*codeFile{},
	}
	if path, err := filepath.EvalSymlinks(program); err == nil && isELF(path) {
		s.addFile(loadedFile{path: path, hooked: true})
	}
	return s, os.Mkdir(linkDir, 0o700)
}

// prepare notes the processes from before the program, and a pipe that it will inherit.
func (s *scanner) prepare(pipe uintptr) {
	s.pipePath = fmt.Sprint("fd/", pipe)
	s.pipe, _ = os.Readlink("/proc/self/" + s.pipePath) // without it only parents tell
	for _, pid := range livePIDs() {
		s.processes[pid] = &process{}
	}
}

// follow scans the program and its descendants until stop.
func (s *scanner) follow(program int) {
	s.processes[program] = &process{ours: true}
	s.work.Go(func() {
		for {
			start := time.Now()
			s.scanOnce()
			pause := min(max(10*time.Since(start), minPause), maxPause)
			select {
			case <-s.done:
				s.scanOnce()
				return
			case <-time.After(pause):
			}
		}
	})
}

func (s *scanner) stop() {
	close(s.done)
	s.work.Wait()
	s.finder.wait()
}

func (s *scanner) scanOnce() {
	pids := livePIDs()
	maps.DeleteFunc(s.processes, func(pid int, _ *process) bool {
		_, alive := slices.BinarySearch(pids, pid)
		return !alive
	})
	for _, pid := range pids {
		if p := s.process(pid); p.ours {
			s.scanProcess(pid, p)
		}
	}
	links, _ := os.ReadDir(s.linkDir) // the folder is ours
	for _, link := range links {
		if s.links[link.Name()] {
			continue
		}
		s.links[link.Name()] = true
		if path, err := os.Readlink(filepath.Join(s.linkDir, link.Name())); err == nil {
			s.addFile(loadedFile{path: path, id: link.Name(), hooked: true})
		}
	}
}

// process returns what is known of a process. An orphan is known by the pipe.
func (s *scanner) process(pid int) *process {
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

// scanProcess notes the code that a process has mapped, if that may have changed.
func (s *scanner) scanProcess(pid int, p *process) {
	status, ok := statusOf(pid)
	if !ok || status.size == p.size {
		return
	}
	p.size = status.size
	text, err := os.ReadFile(procPath(pid, "maps"))
	if errors.Is(err, fs.ErrPermission) && status.size != "0" { // one that has ended has no size
		s.inaccessible = status.name
	}
	if !strings.Contains(string(text), "[stack]") { // it ended or ran exec while the list was read
		return
	}
	// The loader maps the shim before the libraries that a program needs.
	hooked := strings.Contains(string(text), s.shim)
	for line := range strings.Lines(string(text)) {
		fields, path, isFile := strings.Cut(strings.TrimSuffix(line, "\n"), "/")
		// These are the addresses, permissions, offset, device and inode.
		f := strings.Fields(fields)
		if isFile && len(f) == 5 && strings.Contains(f[1], "x") {
			s.addFile(loadedFile{path: "/" + path, id: f[4], hooked: hooked, mapped: true})
		}
	}
}

func (s *scanner) addFile(at loadedFile) {
	if s.files[at] == nil {
		s.files[at] = s.finder.examine(at.path)
	}
}

// missed says, after stop, why some graphs may have run unseen, or returns "". Watched
// are the libraries whose graphs were watched.
func (s *scanner) missed(watched []string) string {
	var reasons []string
	for at, file := range s.files {
		name := filepath.Base(at.path)
		switch {
		// A driver's compiled code is mapped from files that have no name.
		case file == unreadable && !at.mapped && !s.finder.knows(at.path):
			reasons = append(reasons, name+" was deleted before it could be checked for a copy of ggml")
		case !file.hasGGML:
		case !strings.HasPrefix(name, "libggml") && !slices.Contains(watched, at.path):
			reasons = append(reasons, name+" contains its own copy of ggml, which cannot be watched: "+buildShared)
		case !at.hooked:
			reasons = append(reasons, "a process loaded "+name+" without rangeprof's LD_PRELOAD; "+
				"make its parent pass on the environment")
		}
	}
	switch {
	case len(reasons) > 0:
		return slices.Min(reasons)
	case s.inaccessible != "":
		return s.inaccessible + " ran with other privileges, and could not be checked for ggml"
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
	start := strings.Index(line, "(")
	end := strings.LastIndex(line, ")")
	fields := strings.Fields(line[end+1:])
	if start < 0 || end < start || len(fields) <= sizeField {
		return status{}, false
	}
	parent, err := strconv.Atoi(fields[parentField])
	return status{name: line[start+1 : end], size: fields[sizeField], parent: parent}, err == nil
}
