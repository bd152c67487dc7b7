package install

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// programs are those of llama.cpp that link libllama in a shared build.
var programs = []string{
	"llama-server", "llama-cli", "llama-completion", "llama-imatrix",
	"llama-bench", "llama-perplexity", "llama-quantize", "llama",
}

// programsOnPath lists the programs that a shell would run under those names, in PATH's order.
func programsOnPath() (paths []string) {
	seen := map[string]bool{}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		// As os/exec does, ignore relative entries, which would run code from the current folder.
		if !filepath.IsAbs(dir) {
			continue
		}
		for _, path := range programsIn(dir) {
			if !seen[filepath.Base(path)] {
				paths = append(paths, path)
			}
			seen[filepath.Base(path)] = true
		}
	}
	return paths
}

func programsIn(dir string) (paths []string) {
	for _, name := range programs {
		path, err := exec.LookPath(filepath.Join(dir, name))
		if err == nil && (name != "llama" || isBinary(path)) { // Python packages have scripts of that name
			paths = append(paths, path)
		}
	}
	return paths
}

func isBinary(path string) bool {
	_, binary := readLinkTable(path)
	return binary
}

// libraryOfProgram gives the libllama that program runs on. Its link table
// comes first: a program copied out of a build folder still points there, and a
// libllama that merely lies near a static program is some other build.
func libraryOfProgram(program string) (string, error) {
	dir := filepath.Dir(resolved(program))
	l, binary := readLinkTable(program)
	// Late builds reach libllama through libraries such as libllama-common.
	isLlama := func(name string) bool { return strings.Contains(name, "libllama") }
	if binary && !slices.ContainsFunc(l.needs, isLlama) {
		return "", fmt.Errorf("%q is a static llama.cpp, which cannot be loaded; %s", program, buildShared)
	}
	dirs := slices.Concat(l.dirs, []string{dir}, libDirs(filepath.Dir(dir)))
	if library := firstLibrary(dirs, "llama"); library != "" {
		return library, nil
	}
	return "", fmt.Errorf("found no shared libllama for %q; pass its folder to --llama, or %s", program, buildShared)
}
