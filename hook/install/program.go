package install

import (
	"debug/elf"
	"debug/macho"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// programs are those of llama.cpp that link libllama in a shared build.
var programs = []string{
	"llama-server", "llama-cli", "llama-completion", "llama-imatrix", "llama-bench", "llama-perplexity", "llama-quantize",
}

func programOnPath() string {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		// As os/exec does, take no code from wherever the user happens to stand.
		if !filepath.IsAbs(dir) {
			continue
		}
		if program := programIn(dir); program != "" {
			return program
		}
	}
	return ""
}

func programIn(dir string) string {
	for _, name := range programs {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	return ""
}

// libraryOfProgram gives the libllama that program runs on. Its link table
// comes first: a program copied out of a build folder still points there, and a
// libllama that merely lies near a static program is some other build.
func libraryOfProgram(program string) (string, error) {
	dir := filepath.Dir(resolved(program))
	l, binary := readLinks(program)
	// Late builds reach libllama through libraries such as libllama-common.
	if binary && !slices.ContainsFunc(l.needs, func(name string) bool { return strings.Contains(name, "libllama") }) {
		return "", fmt.Errorf("%q is a static llama.cpp, which cannot be loaded; %s", program, buildShared)
	}
	if library := firstLibrary(slices.Concat(l.dirs, []string{dir}, libDirs(filepath.Dir(dir))), "llama"); library != "" {
		return library, nil
	}
	return "", fmt.Errorf("found no shared libllama for %q; pass its folder to --llama, or %s", program, buildShared)
}

// links is what a program or library tells the system's loader.
type links struct {
	needs []string // libraries
	dirs  []string // where it will look for them, in order, before the system's folders
	fixed []string // the first of dirs, which searchPath cannot override
}

func (l links) needsGGML() bool {
	return slices.ContainsFunc(l.needs, func(name string) bool { return stem(name) == "ggml" })
}

// searchPath names the variable that puts folders before a file's run path.
func searchPath() string {
	if runtime.GOOS == "darwin" {
		return "DYLD_LIBRARY_PATH"
	}
	return "LD_LIBRARY_PATH"
}

// readLinks reads an ELF or Mach-O file. binary is false for any other, such as
// a wrapper script.
func readLinks(path string) (l links, binary bool) {
	path = resolved(path)
	var dirs, fixed []string
	if f, err := elf.Open(path); err == nil {
		defer f.Close()
		// A damaged table reads as an empty one.
		l.needs, _ = f.ImportedLibraries()
		if dirs, _ = f.DynString(elf.DT_RUNPATH); len(dirs) == 0 {
			fixed, _ = f.DynString(elf.DT_RPATH)
		}
	} else if f, err := macho.Open(path); err == nil {
		defer f.Close()
		l.needs, _ = f.ImportedLibraries()
		for _, load := range f.Loads {
			if rpath, ok := load.(*macho.Rpath); ok {
				dirs = append(dirs, rpath.Path)
			}
		}
	} else {
		return links{}, false
	}
	for _, need := range l.needs {
		// Homebrew names libraries by their full paths.
		if name := filepath.Base(need); strings.HasPrefix(name, "libllama") || strings.HasPrefix(name, "libggml") {
			dirs = append(dirs, filepath.Dir(need))
		}
	}
	l.fixed = expand(fixed, filepath.Dir(path))
	l.dirs = expand(slices.Concat(fixed, []string{os.Getenv(searchPath())}, dirs), filepath.Dir(path))
	return l, true
}

// expand gives the folders in lists such as "$ORIGIN/../lib:/opt/lib", for a file in own.
func expand(lists []string, own string) (dirs []string) {
	origin := strings.NewReplacer("$ORIGIN", own, "${ORIGIN}", own, "@loader_path", own, "@executable_path", own)
	for dir := range strings.SplitSeq(strings.Join(lists, ":"), ":") {
		if dir = origin.Replace(dir); filepath.IsAbs(dir) {
			dirs = append(dirs, filepath.Clean(dir))
		}
	}
	return dirs
}
