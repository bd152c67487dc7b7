//go:build cgo

package attach

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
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

// The source of the library and of its shim, in the module's folder.
const (
	libraryPackage = "./cmd/librangeprof"
	shimDir        = "cmd/librangeprof/shim"
)

// buildInCache returns the cache's library for the binary at path, and builds it if it is missing.
func buildInCache(ctx context.Context, path string, binary buildStamp, log io.Writer) (Library, error) {
	home, err := cachedLibrary(path, binary)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(home.library()); err == nil {
		return home, nil
	}
	source, err := moduleDir()
	if err != nil {
		return "", err
	}
	changed, err := sourceChanged(ctx, source, binary.modified)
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
	built, err := stampOf(Library(dir).library())
	if err != nil {
		return "", err
	}
	if !binary.matches(built, changed) {
		return "", stale
	}
	if err := os.Rename(dir, string(home)); err != nil && !errors.Is(err, fs.ErrExist) { // another run may be first
		return "", err
	}
	return home, nil
}

// cachedLibrary returns the cache's folder for the library of the binary at path.
func cachedLibrary(path string, binary buildStamp) (Library, error) {
	dir, err := cache.Dir()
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
	return Library(filepath.Join(dir, "attach", name)), nil
}

// moduleDir returns the module's folder that this binary was compiled in.
func moduleDir() (string, error) {
	_, file, _, _ := runtime.Caller(0)
	if _, err := os.Stat(file); err != nil || !filepath.IsAbs(file) {
		return "", errors.New("the source that this binary was built from is not on this machine")
	}
	return filepath.Join(file, "../../.."), nil
}

// sourceChanged reports whether a file that the library or its shim is built from
// has been modified since a time.
func sourceChanged(ctx context.Context, source string, since time.Time) (bool, error) {
	paths, err := sourceFiles(ctx, source)
	if err != nil {
		return false, err
	}
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return false, err
		}
		if info.ModTime().After(since) {
			return true, nil
		}
	}
	return false, nil
}

// A listedPackage is a part of what go list prints.
type listedPackage struct {
	Dir    string
	Module struct{ Main bool }

	GoFiles, CgoFiles, CFiles, CXXFiles, HFiles, SFiles, SysoFiles, EmbedFiles []string
}

// sourceFiles lists the module's files that the library and its shim are built from.
// Other modules cannot change unless go.mod does.
func sourceFiles(ctx context.Context, source string) ([]string, error) {
	shim, err := fs.Glob(os.DirFS(source), shimDir+"/*.[ch]")
	if err != nil {
		return nil, err
	}
	var paths []string
	add := func(dir string, names ...[]string) {
		for _, name := range slices.Concat(names...) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	add(source, shim, []string{"go.mod"})

	listing, err := runTool(ctx, source, "go", "list", "-deps", "-json", "-buildvcs=false", libraryPackage)
	if err != nil {
		return nil, err
	}
	packages := json.NewDecoder(bytes.NewReader(listing))
	for packages.More() {
		var p listedPackage
		if err := packages.Decode(&p); err != nil {
			return nil, fmt.Errorf("go list: %w", err)
		}
		if p.Module.Main {
			add(p.Dir, p.GoFiles, p.CgoFiles, p.CFiles, p.CXXFiles, p.HFiles, p.SFiles, p.SysoFiles, p.EmbedFiles)
		}
	}
	return paths, nil
}

// Build makes the library and its shim from the module's source. It needs Go and
// a C compiler.
func (l Library) Build(ctx context.Context, source string) error {
	shim, err := fs.Glob(os.DirFS(source), shimDir+"/*.c")
	if err != nil {
		return err
	}
	compiler := strings.Fields(cmp.Or(strings.TrimSpace(os.Getenv("CC")), "cc"))
	flags := []string{"-O2", "-shared", "-fPIC", "-pthread", "-o", l.shim()}
	if _, err := runTool(ctx, source, slices.Concat(compiler, flags, shim, []string{"-ldl"})...); err != nil {
		return err
	}
	_, err = runTool(ctx, source, "go", "build", "-buildmode=c-shared", "-o", l.library(), libraryPackage)
	return err
}

// runTool runs go or the C compiler in the module's folder, and returns its standard output.
func runTool(ctx context.Context, source string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir = source
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=1")
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, errors.New(strings.TrimSpace(fmt.Sprintf("%s: %v\n%s", args[0], err, &stderr)))
	}
	return output, nil
}
