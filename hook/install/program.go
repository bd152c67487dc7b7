package install

import (
	"debug/elf"
	"debug/macho"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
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
	dirs  []string // where to look for them
}

// readLinks reads an ELF or Mach-O file. binary is false for any other, such as
// a wrapper script.
func readLinks(path string) (l links, binary bool) {
	path = resolved(path)
	var dirs []string
	if f, err := elf.Open(path); err == nil {
		defer f.Close()
		// A damaged table reads as an empty one.
		l.needs, _ = f.ImportedLibraries()
		runpath, _ := f.DynString(elf.DT_RUNPATH)
		rpath, _ := f.DynString(elf.DT_RPATH)
		dirs = strings.Split(strings.Join(append(runpath, rpath...), ":"), ":")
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
	own := filepath.Dir(path)
	origin := strings.NewReplacer("$ORIGIN", own, "${ORIGIN}", own, "@loader_path", own, "@executable_path", own)
	for _, dir := range dirs {
		if dir = origin.Replace(dir); filepath.IsAbs(dir) {
			l.dirs = append(l.dirs, filepath.Clean(dir))
		}
	}
	return l, true
}
