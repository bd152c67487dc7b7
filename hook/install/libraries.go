package install

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// ggmlDir gives the folder that holds the engine's libggml. It is Dir unless
// ggml is a package of its own, as in Debian and Homebrew.
func (e Engine) ggmlDir() string {
	dirs := []string{e.Dir}
	l, _ := readLinkTable(e.Library)
	dirs = append(dirs, l.dirs...)
	if prefix := prefixOf(e.Dir); prefix != "" {
		dirs = append(dirs, libDirs(prefix)...)
	}
	if l.needsGGML() {
		dirs = slices.Concat(dirs, libDirs("/usr/local"), libDirs("/usr"))
	}
	if library := firstLibrary(dirs, "ggml"); library != "" {
		return filepath.Dir(library)
	}
	return e.Dir
}

// Env gives the NAME=VALUE settings that the process which loads the engine must
// start with, given this process's environment. Normally there are none. But CMake
// writes a build folder's full path into its libraries, so a copy of that folder
// would run on the original's ggml, as would any build on one that LD_LIBRARY_PATH
// names. And Ollama's plug-ins must be named, and need their folder searched.
func (e Engine) Env() []string {
	var settings []string
	if dirs := e.searchDirs(); dirs != nil {
		dirs = append(dirs, filepath.SplitList(os.Getenv(searchPathVariable()))...)
		settings = append(settings, searchPathVariable()+"="+strings.Join(dirs, string(filepath.ListSeparator)))
	}
	if plugin := e.extraPlugin(); plugin != os.Getenv(pluginVariable) {
		settings = append(settings, pluginVariable+"="+plugin)
	}
	return settings
}

// searchDirs lists the folders that the system's loader must search first.
func (e Engine) searchDirs() []string {
	pluginDir := filepath.Dir(e.extraPlugin())
	if filepath.IsAbs(pluginDir) && resolved(filepath.Dir(pluginDir)) == resolved(e.Dir) {
		return []string{e.Dir, pluginDir}
	}
	l, _ := readLinkTable(e.Library)
	own := e.ownGGML()
	if !l.needsGGML() || own == "" || own == resolved(firstLibrary(l.dirs, "ggml")) {
		return nil
	}
	return []string{e.Dir}
}

// checkGGML refuses an engine that would run on another's ggml in spite of Env.
func (e Engine) checkGGML() error {
	l, _ := readLinkTable(e.Library)
	own := e.ownGGML()
	other := firstLibrary(l.fixed, "ggml")
	if own == "" || other == "" || own == resolved(other) {
		return nil
	}
	return fmt.Errorf("%q is linked to %q, not to the ggml beside it, as happens in a copied build folder; "+
		"build it in place, or with -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON", e.Library, other)
}

// ownGGML gives the libggml beside libllama, or "".
func (e Engine) ownGGML() string {
	return resolved(firstLibrary([]string{e.Dir}, "ggml"))
}

// PluginDirs lists the folders that hold the engine's backend libraries, for
// ggml_backend_load_all_from_path. It is normally one. In a build without
// GGML_BACKEND_DL those libraries are no plug-ins, and come with libggml.
func (e Engine) PluginDirs() []string {
	// Homebrew links libggml into a common lib, and leaves the plug-ins in the package's own folder.
	dir := e.ggmlDir()
	if library := firstLibrary([]string{dir}, "ggml"); library != "" {
		dir = filepath.Dir(resolved(library))
	}
	candidates := []string{dir} // a build folder, a release archive, conda-forge
	if config, err := os.ReadFile(filepath.Join(dir, "cmake", "ggml", "ggml-config.cmake")); err == nil {
		if own := settingIn(config, "GGML_BACKEND_DIR"); filepath.IsAbs(own) {
			candidates = append(candidates, own)
		}
	}
	debian, _ := fs.Glob(os.DirFS(dir), "ggml/backends*") // the pattern is valid
	for _, sub := range append(debian, "ggml") {
		candidates = append(candidates, filepath.Join(dir, sub))
	}
	if prefix := prefixOf(dir); prefix != "" {
		candidates = append(candidates,
			filepath.Join(prefix, "bin"),     // cmake --install
			filepath.Join(prefix, "libexec"), // Homebrew
			filepath.Join(prefix, "libexec", multiarch, "ggml"))
	}
	var dirs []string
	for _, dir := range candidates {
		dir = resolved(dir)
		if !slices.Contains(dirs, dir) && len(librariesIn(dir, isBackend)) > 0 {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func isBackend(stem string) bool { return strings.HasPrefix(stem, "ggml-") && stem != "ggml-base" }

// libraries lists the files whose code computes the engine's numbers.
func (e Engine) libraries() []string {
	isCore := func(stem string) bool { return stem == "ggml" || stem == "ggml-base" }
	paths := append(librariesIn(e.ggmlDir(), isCore), e.Library)
	for _, dir := range e.PluginDirs() {
		paths = append(paths, librariesIn(dir, isBackend)...)
	}
	if plugin := e.extraPlugin(); isFile(plugin) {
		paths = append(paths, plugin)
	}
	return paths
}
