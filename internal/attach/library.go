//go:build cgo

package attach

import (
	"cmp"
	"context"
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/rangeprof/rangeprof/internal/cache"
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
		if _, shimErr := os.Stat(Library(dir).shim()); err != nil || shimErr != nil {
			continue
		}
		if library.version == binary.version && (binary.exact || !library.modified.Before(binary.modified)) {
			return Library(dir), nil
		}
		mismatch = fmt.Sprintf("%s is from another build of rangeprof, and ", Library(dir).library())
	}
	library, err := fromCache(ctx, path, binary, log)
	if err != nil {
		return "", fmt.Errorf("attach needs %s: %sit cannot be built: %w; install rangeprof from a package, or run make build in a clone",
			libraryName, mismatch, err)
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
	return buildStamp{v, strings.HasPrefix(v, "v") && !strings.HasSuffix(v, "+dirty"), file.ModTime()}, nil
}

func fromCache(ctx context.Context, path string, binary buildStamp, log io.Writer) (Library, error) {
	cacheDir, err := cache.Dir()
	if err != nil {
		return "", err
	}
	name := binary.version
	if !binary.exact {
		code, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		name = fmt.Sprintf("%.8x", sha256.Sum256(code))
	}
	home := Library(filepath.Join(cacheDir, "attach", name))
	if _, err := os.Stat(home.library()); err == nil {
		return home, nil
	}
	source, changed, err := ownSource(binary.modified)
	if err != nil {
		return "", err
	}
	stale := fmt.Errorf("the source in %s has changed since this binary was built", source)
	if changed && !binary.exact {
		return "", stale
	}
	if err := os.MkdirAll(filepath.Dir(string(home)), 0o777); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(filepath.Dir(string(home)), ".build")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	fmt.Fprintln(log, "Building the library for attach, once, into", home)
	if err := Library(dir).Build(ctx, source); err != nil {
		return "", err
	}
	if built, err := stampOf(Library(dir).library()); err != nil || !binary.matches(built, changed) {
		return "", cmp.Or(err, stale)
	}
	if err := os.Rename(dir, string(home)); err != nil && !errors.Is(err, fs.ErrExist) { // another run may be first
		return "", err
	}
	return home, nil
}

// ownSource returns the module's folder that this binary was compiled in, and
// whether any of what the library is made of has changed since a time.
func ownSource(since time.Time) (dir string, changed bool, err error) {
	_, file, _, _ := runtime.Caller(0)
	dir = filepath.Join(file, "../../..")
	if _, err := os.Stat(file); err != nil || !filepath.IsAbs(file) {
		return "", false, errors.New("the source that this binary was built from is not on this machine")
	}
	for _, part := range []string{"go.mod", "cmd/librangeprof", "hook", "profile", "internal"} {
		err = errors.Join(err, filepath.WalkDir(filepath.Join(dir, part), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || strings.HasSuffix(path, "_test.go") {
				return err
			}
			info, err := entry.Info()
			changed = changed || err == nil && info.ModTime().After(since)
			return err
		}))
	}
	return dir, changed, err
}

// Build makes the library and its shim from the module's source. It needs Go and
// a C compiler.
func (l Library) Build(ctx context.Context, source string) error {
	compiler := append(strings.Fields(cmp.Or(strings.TrimSpace(os.Getenv("CC")), "cc")), "-O2", "-shared", "-fPIC", "-pthread")
	shim, err := fs.Glob(os.DirFS(source), "cmd/librangeprof/shim/*.c")
	if err != nil {
		return err
	}
	for _, args := range [][]string{
		slices.Concat(compiler, []string{"-o", l.shim()}, shim, []string{"-ldl"}),
		{"go", "build", "-buildmode=c-shared", "-o", l.library(), "./cmd/librangeprof"},
	} {
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Dir, cmd.Env = source, append(os.Environ(), "CGO_ENABLED=1")
		if output, err := cmd.CombinedOutput(); err != nil {
			return errors.New(strings.TrimSpace(fmt.Sprintf("%s: %v\n%s", args[0], err, output)))
		}
	}
	return nil
}
