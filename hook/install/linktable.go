package install

import (
	"debug/elf"
	"debug/macho"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// A linkTable is what a program or library tells the system's loader.
type linkTable struct {
	needs []string // libraries
	dirs  []string // where it will look for them, in order, before the system's folders
	fixed []string // the first of dirs, which LD_LIBRARY_PATH cannot override
}

func (l linkTable) needsGGML() bool {
	return slices.ContainsFunc(l.needs, func(name string) bool { return libraryStem(name) == "ggml" })
}

// searchPathVariable names the variable that puts folders before a file's run path.
func searchPathVariable() string {
	if runtime.GOOS == "darwin" {
		return "DYLD_LIBRARY_PATH"
	}
	return "LD_LIBRARY_PATH"
}

// readLinkTable reads an ELF or Mach-O file. binary is false for any other, such as
// a wrapper script.
func readLinkTable(path string) (l linkTable, binary bool) {
	path = resolved(path)
	var dirs, fixed []string
	if f, err := elf.Open(path); err == nil {
		defer f.Close()
		// A damaged table reads as an empty one.
		l.needs, _ = f.ImportedLibraries()
		dirs, _ = f.DynString(elf.DT_RUNPATH)
		if len(dirs) == 0 {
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
		return linkTable{}, false
	}
	for _, need := range l.needs {
		// Homebrew names libraries by their full paths.
		name := filepath.Base(need)
		if strings.HasPrefix(name, "libllama") || strings.HasPrefix(name, "libggml") {
			dirs = append(dirs, filepath.Dir(need))
		}
	}
	l.fixed = expandRunPaths(fixed, filepath.Dir(path))
	l.dirs = expandRunPaths(slices.Concat(fixed, []string{os.Getenv(searchPathVariable())}, dirs), filepath.Dir(path))
	return l, true
}

// expandRunPaths gives the folders in lists such as "$ORIGIN/../lib:/opt/lib", for a file in own.
func expandRunPaths(runPaths []string, own string) (dirs []string) {
	origin := strings.NewReplacer("$ORIGIN", own, "${ORIGIN}", own, "@loader_path", own, "@executable_path", own)
	for dir := range strings.SplitSeq(strings.Join(runPaths, ":"), ":") {
		dir = origin.Replace(dir)
		if filepath.IsAbs(dir) {
			dirs = append(dirs, filepath.Clean(dir))
		}
	}
	return dirs
}
