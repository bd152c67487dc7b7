//go:build cgo

package run

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rangeprof/rangeprof/internal/llama"
)

// unreadNames returns those names of the settings that no library of this process
// holds. To call getenv, a library must have the name as a string. That takes in the
// loader, OpenMP and each driver, with no list of what they read.
func unreadNames(env []string, e llama.Engine) []string {
	names := slices.Sorted(maps.Keys(settingsOf(env)))
	for _, path := range loadedLibraries(e) {
		if len(names) == 0 {
			break
		}
		names = namesNotIn(path, names)
	}
	return names
}

// loadedLibraries lists the files that this process has code from, besides its own.
// Where there is no /proc, the engine's folders stand in.
func loadedLibraries(e llama.Engine) (paths []string) {
	mappings, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		for _, dir := range append([]string{filepath.Dir(e.Library)}, e.Plugins...) {
			libraries, _ := filepath.Glob(filepath.Join(dir, "lib*")) // a folder that is no valid pattern gives none
			paths = append(paths, libraries...)
		}
		return paths
	}
	self, _ := os.Executable() // it cannot fail where /proc can be read
	for line := range strings.Lines(string(mappings)) {
		head, rest, isFile := strings.Cut(strings.TrimSuffix(line, "\n"), "/")
		path := "/" + rest
		if isFile && strings.Contains(head, " r-x") && path != self && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// namesNotIn maps the file, since CUDA's libraries run to hundreds of megabytes. One
// that cannot be read, such as a driver's generated code, holds no name.
func namesNotIn(path string, names []string) []string {
	f, err := os.Open(path)
	if err != nil {
		return names
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return names
	}
	library, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return names
	}
	defer unix.Munmap(library) //nolint:errcheck // It fails only for what was never mapped.
	return slices.DeleteFunc(names, func(name string) bool { return containsName(library, name) })
}

// containsName reports whether the name is a whole C string of the library.
func containsName(library []byte, name string) bool {
	ending := []byte(name + "\x00")
	for from := 0; ; {
		i := bytes.Index(library[from:], ending)
		if i < 0 {
			return false
		}
		at := from + i
		start := at
		for start > 0 && ' ' <= library[start-1] && library[start-1] <= '~' {
			start--
		}
		if start == at || sharesEnding(string(library[start:at]), name) {
			return true
		}
		from = at + 1
	}
}

// sharesEnding allows for a linker that keeps one string as the end of another, as
// libgomp has OMP_STACKSIZE only within GOMP_STACKSIZE. A name that has merely lost
// its first words, or the first letters of the engine's prefix, is still a mistake.
func sharesEnding(before, name string) bool {
	notCapital := func(r rune) bool { return r < 'A' || r > 'Z' }
	return !strings.ContainsFunc(before, notCapital) && strings.Index(name, "_") > 0 && !isEngineSetting(before+name)
}

// isEngineSetting reports whether only llama.cpp would read the name. It spells out
// each one that it reads.
func isEngineSetting(name string) bool {
	return strings.HasPrefix(name, "GGML_") || strings.HasPrefix(name, "LLAMA_")
}
