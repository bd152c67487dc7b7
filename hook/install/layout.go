package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

const buildShared = "build shared libraries with `cmake -B build -DBUILD_SHARED_LIBS=ON && cmake --build build`, " +
	"then pass --llama build"

// libraryAt gives the libllama of what a user named: a folder, the library
// itself, or one of the engine's programs.
func libraryAt(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("%q does not exist; name llama.cpp's install prefix or build folder", path)
	case err != nil:
		return "", err
	case info.IsDir():
		return libraryUnder(path)
	case strings.HasPrefix(filepath.Base(path), "libllama."):
		return path, nil
	case slices.Contains(programs, filepath.Base(path)):
		return libraryOfProgram(path)
	}
	return "", fmt.Errorf("%q is a file; name llama.cpp's install prefix or build folder", path)
}

// libraryUnder searches the libraries' own folder, a build folder, a source
// folder with a build in it, or an install prefix.
func libraryUnder(root string) (string, error) {
	bins := []string{root, filepath.Join(root, "bin"), filepath.Join(root, "build", "bin")}
	dirs := slices.Concat(bins, libDirs(root), []string{ollamaDir(root)})
	if library := firstLibrary(dirs, "llama"); library != "" {
		return library, nil
	}
	for _, dir := range bins {
		if found := programsIn(dir); found != nil {
			return libraryOfProgram(found[0])
		}
	}
	for _, dir := range append(dirs, filepath.Join(root, "src"), filepath.Join(root, "build", "src")) {
		if isFile(filepath.Join(dir, "libllama.a")) {
			return "", fmt.Errorf("%q holds a static llama.cpp, which cannot be loaded; %s", root, buildShared)
		}
	}
	return "", fmt.Errorf("no shared libllama in %q or its bin, build/bin or lib; %s", root, buildShared)
}

// multiarch is the name of Debian's library folder for this machine.
var multiarch = strings.NewReplacer("amd64", "x86_64", "arm64", "aarch64", "ppc64le", "powerpc64le").
	Replace(runtime.GOARCH) + "-linux-gnu"

// libDirs lists where an install prefix keeps libraries. Debian keeps libllama
// in a private folder below them.
func libDirs(prefix string) []string {
	debian := filepath.Join(prefix, "lib", multiarch)
	return []string{
		filepath.Join(prefix, "lib"),
		filepath.Join(prefix, "lib64"),
		debian,
		filepath.Join(debian, "llama"),
	}
}

// prefixOf is the inverse of libDirs. It gives "" for a folder that is no prefix's, whose
// neighbours could belong to any other build.
func prefixOf(dir string) string {
	for prefix := dir; prefix != filepath.Dir(prefix); {
		prefix = filepath.Dir(prefix)
		if slices.Contains(libDirs(prefix), dir) {
			return prefix
		}
	}
	return ""
}

// libraryName matches the names that a loader asks for: libX.so, libX.so.N,
// libX.dylib and libX.N.dylib. Fully versioned files are reached through those
// links, since a build folder also keeps the ones of every earlier build.
var libraryName = regexp.MustCompile(`^lib([\w.-]+?)(?:\.so(?:\.\d+)?|(?:\.\d+)?\.dylib)$`)

// libraryStem gives the X of a library's file name, or "" for any other file.
func libraryStem(path string) string {
	m := libraryName.FindStringSubmatch(filepath.Base(path))
	if m == nil || (strings.HasSuffix(path, ".dylib") && strings.Contains(m[1], ".")) {
		return ""
	}
	return m[1]
}

// librariesIn lists llama.cpp's libraries in dir whose stem is wanted, by name.
func librariesIn(dir string, wanted func(stem string) bool) []string {
	entries, _ := os.ReadDir(dir) // most folders tried do not exist
	var paths []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), "libggml") && !strings.HasPrefix(entry.Name(), "libllama") {
			continue // a system's folder has thousands of others
		}
		path := filepath.Join(dir, entry.Name())
		if wanted(libraryStem(path)) && isFile(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// firstLibrary gives libNAME from the first of dirs that has it. It prefers the
// unversioned name, which the latest build set, and then the highest version.
func firstLibrary(dirs []string, name string) string {
	for _, dir := range dirs {
		paths := librariesIn(dir, func(stem string) bool { return stem == name })
		if len(paths) > 0 {
			slices.Reverse(paths)
			return slices.MinFunc(paths, func(a, b string) int { return len(a) - len(b) })
		}
	}
	return ""
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// resolved follows links as far as they lead somewhere.
func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil && path != "" {
		return target
	}
	return path
}
