package install

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

// oldestBuild is the first llama.cpp that rangeprof drives. llama.cpp takes its
// number from `git rev-list --count`, so a smaller one counts the commits of a
// shallow clone or of a packager's repository, and the commit beside it is no
// more to be trusted.
const oldestBuild = 5649

var (
	condaRecord   = regexp.MustCompile(`^conda-meta/llama\.cpp-(?:0\.0\.)?(\d+)-`)
	versionSuffix = regexp.MustCompile(`^libllama(?:\.so)?\.0\.0\.(\d+)(?:\.dylib)?$`)
	commitHash    = regexp.MustCompile(`^[0-9a-f]{7,40}$`)
)

// version tells the build and commit from the files around the library.
func (e Engine) version() (build, commit string) {
	library := resolved(e.Library)
	if build := condaBuild(library); build != "" {
		return build, ""
	}
	build, commit = e.cmakeVersion(filepath.Dir(library))
	// The library's own name overrides a file that another build may have left.
	if m := versionSuffix.FindStringSubmatch(filepath.Base(library)); m != nil && buildName(m[1]) != build {
		return buildName(m[1]), ""
	}
	return build, commit
}

// condaBuild gives the version of the conda package that owns library.
func condaBuild(library string) string {
	prefix := os.DirFS(filepath.Dir(filepath.Dir(library)))
	records, _ := fs.Glob(prefix, "conda-meta/llama.cpp-*.json") // the pattern is valid
	for _, name := range records {
		record, err := fs.ReadFile(prefix, name)
		m := condaRecord.FindStringSubmatch(name)
		if err == nil && m != nil && recordListsFile(record, library) {
			return buildName(m[1])
		}
	}
	return ""
}

// recordListsFile reports whether a conda record has library among its files. It does not
// once another build has been installed over the package.
func recordListsFile(record []byte, library string) bool {
	dir, name := filepath.Split(library)
	return bytes.Contains(record, []byte(strconv.Quote(filepath.Base(dir)+"/"+name)))
}

// cmakeVersion reads what CMake wrote down, in an install prefix or a build folder.
func (e Engine) cmakeVersion(dir string) (build, commit string) {
	text, err := os.ReadFile(filepath.Join(dir, "cmake", "llama", "llama-config.cmake"))
	if err != nil && filepath.Base(dir) == "bin" {
		text = e.buildInfo(filepath.Dir(dir))
	}
	build = buildName(settingIn(text, "LLAMA_BUILD_NUMBER"))
	commit = settingIn(text, "LLAMA_(?:BUILD_)?COMMIT")
	if build == "" || !commitHash.MatchString(commit) {
		commit = ""
	}
	return build, commit
}

// buildInfo gives the text that names a build folder's version. Text newer than
// every library is about a build that was configured and not finished.
func (e Engine) buildInfo(folder string) []byte {
	for _, name := range []string{"common/build-info.cpp", "llama-config.cmake"} {
		path := filepath.Join(folder, name)
		text, err := os.ReadFile(path)
		builtAfter := func(library string) bool { return !newer(path, library) }
		if err == nil && slices.ContainsFunc(e.libraries(), builtAfter) {
			return text
		}
	}
	return nil
}

func newer(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA != nil || errB != nil || infoA.ModTime().After(infoB.ModTime())
}

// settingIn gives the value in CMake's `set(NAME value)` or C's `NAME = value;`.
// name is a regular expression.
func settingIn(text []byte, name string) string {
	m := regexp.MustCompile(`(?:set\(` + name + `\s+|\b` + name + ` = )(?:"([^"]*)"|(\w+))`).FindSubmatch(text)
	if m == nil {
		return ""
	}
	return string(m[1]) + string(m[2])
}

func buildName(number string) string {
	if n, err := strconv.Atoi(number); err != nil || n < oldestBuild {
		return ""
	}
	return "b" + number
}
