// Package testenv gives tests rangeprof, their engines and a Vulkan device that needs
// no GPU. The last two come from conda-forge, through the product's own installer and
// into its cache. A test that cannot have them fails.
package testenv

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rangeprof/rangeprof/hook/install"
)

// The llama.cpp builds that the tests run on.
const (
	Pinned = install.Pinned // has the Vulkan backend
	Old    = 6441           // has other struct layouts, and no Vulkan
)

// The release archives are other binaries than the tests were written against.
var options = install.Options{Log: os.Stderr, CondaOnly: true}

// Engine gives the managed copy of a build. Call it before the test changes
// HOME, PATH or RANGEPROF_CACHE.
func Engine(t testing.TB, build int) install.Engine {
	t.Helper()
	e, err := FetchEngine(t.Context(), build)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

// Program gives the path of one of a build's own programs, such as llama-server.
func Program(t testing.TB, build int, name string) string {
	t.Helper()
	return filepath.Join(Engine(t, build).Dir, "..", "bin", name)
}

// Binary builds rangeprof, for a test outside its own package, and gives its path.
func Binary(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "rangeprof")
	const command = "github.com/rangeprof/rangeprof/cmd/rangeprof"
	build := exec.CommandContext(t.Context(), "go", "build", "-o", path, command)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return path
}

// GPU gives the settings under which device tests run: lavapipe's, or none for RealGPU.
func GPU(t testing.TB) []string {
	t.Helper()
	if RealGPU {
		return nil
	}
	return Lavapipe(t)
}

// Lavapipe gives the NAME=VALUE settings that make lavapipe, Mesa's Vulkan on the
// CPU, the one device of ggml and of wgpu. They are for a child process, since
// the system's loader reads LD_LIBRARY_PATH only when a process starts.
func Lavapipe(t testing.TB) []string {
	t.Helper()
	env, err := FetchLavapipe(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return env
}

// FetchEngine is Engine for callers with no test, such as a TestMain. For RealGPU,
// RANGEPROF_TEST_BUILD can name a llama.cpp that takes the pinned one's place.
func FetchEngine(ctx context.Context, build int) (install.Engine, error) {
	own := os.Getenv("RANGEPROF_TEST_BUILD")
	if RealGPU && build == Pinned && own != "" {
		return install.Find(ctx, install.Options{Dir: own})
	}
	return install.Install(ctx, options, build)
}

// FetchLavapipe is Lavapipe for callers with no test.
func FetchLavapipe(ctx context.Context) ([]string, error) {
	prefix, err := install.Conda(ctx, options, "lavapipe", "mesa-lavapipe", "libvulkan-loader")
	if err != nil {
		return nil, err
	}
	drivers, _ := fs.Glob(os.DirFS(prefix), "share/vulkan/icd.d/lvp_icd*.json") // the pattern is valid
	if len(drivers) == 0 {
		return nil, fmt.Errorf("%s has no lavapipe driver; delete it and run again", prefix)
	}
	search, err := loaderDir(prefix)
	if err != nil {
		return nil, err
	}
	others := os.Getenv("LD_LIBRARY_PATH")
	if others != "" {
		search += string(filepath.ListSeparator) + others
	}
	return []string{
		"VK_DRIVER_FILES=" + filepath.Join(prefix, drivers[0]),
		"LD_LIBRARY_PATH=" + search,
		// ggml skips a CPU device unless it is named.
		"GGML_VK_VISIBLE_DEVICES=0",
		// With cooperative matrices, build 9222 on Mesa 26.2 gives finite wrong results.
		"GGML_VK_DISABLE_COOPMAT=1",
	}, nil
}

// loaderDir gives a folder that holds the Vulkan loader alone, for a machine that
// has none. The prefix's whole lib would also replace the C++ runtime, zlib and
// more in every program that a test starts.
func loaderDir(prefix string) (string, error) {
	const loader = "libvulkan.so.1"
	dir := filepath.Join(prefix, "loader")
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	err := os.Symlink(filepath.Join("..", "lib", loader), filepath.Join(dir, loader))
	if err != nil && !os.IsExist(err) {
		return "", err
	}
	return dir, nil
}
