//go:build cgo

package attach

import (
	"context"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

const (
	libraryName = "librangeprof.so"
	shimName    = "librangeprof-shim.so"
)

// A Library is the folder that holds librangeprof and its shim.
type Library string

func (l Library) library() string { return filepath.Join(string(l), libraryName) }
func (l Library) shim() string    { return filepath.Join(string(l), shimName) }

// FindLibrary returns the library that goes with this binary: the one beside it
// or in ../lib/rangeprof, or else one in the cache, which it builds from the
// binary's source if need be. The two share a format that has no version, so no
// other library will do. A build is announced on log.
func FindLibrary(ctx context.Context, log io.Writer) (Library, error) {
	if runtime.GOOS != "linux" {
		return "", errors.New("attach works on Linux only")
	}
	path, err := os.Executable()
	if err != nil {
		return "", err
	}
	binary, err := stampOf(path)
	if err != nil {
		return "", err
	}
	mismatch := ""
	for _, dir := range []string{filepath.Dir(path), filepath.Join(path, "../../lib/rangeprof")} {
		library, err := stampOf(Library(dir).library())
		_, shimErr := os.Stat(Library(dir).shim())
		if err != nil || shimErr != nil {
			continue
		}
		if library.version == binary.version && (binary.exact || !library.modified.Before(binary.modified)) {
			return Library(dir), nil
		}
		mismatch = fmt.Sprintf("%s is from another build of rangeprof, and ", Library(dir).library())
	}
	library, err := buildInCache(ctx, path, binary, log)
	if err != nil {
		const hint = "install rangeprof from a package, or run make build in a clone"
		return "", fmt.Errorf("attach needs %s: %sit cannot be built: %w; %s", libraryName, mismatch, err, hint)
	}
	return library, nil
}

// A buildStamp says what a Go binary or library was built from.
type buildStamp struct {
	version string
	// exact says that the version tells the source. It does not in a tree with
	// changes, or without version control. Then only the times can, as in make.
	exact    bool
	modified time.Time
}

// matches reports whether a library that was just built has the binary's source.
// The times can miss a change, since copying a binary makes it new.
func (s buildStamp) matches(built buildStamp, changed bool) bool {
	const unversioned = "(devel)" // as in the module cache, which never changes
	commit := func(s buildStamp) string { return strings.TrimSuffix(s.version, "+dirty") }
	if changed {
		return s.exact && s.version == built.version
	}
	return commit(s) == commit(built) || s.version == unversioned || built.version == unversioned
}

func stampOf(path string) (buildStamp, error) {
	file, err := os.Stat(path)
	if err != nil {
		return buildStamp{}, err
	}
	info, err := buildinfo.ReadFile(path)
	if err != nil {
		return buildStamp{}, err
	}
	v := info.Main.Version
	exact := strings.HasPrefix(v, "v") && !strings.HasSuffix(v, "+dirty")
	return buildStamp{version: v, exact: exact, modified: file.ModTime()}, nil
}
