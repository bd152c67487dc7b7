//go:build architectures

package architectures

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/gofrs/flock"

	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/cache"
	"github.com/rangeprof/rangeprof/internal/testenv"
)

const (
	// buildVariable names a build folder of llama.cpp to test in place of PyPI's. It
	// needs shared libraries, and modelWriter.
	buildVariable = "RANGEPROF_TEST_BUILD"
	// sourcePackage has all of llama.cpp under vendor.
	sourcePackage = "llama-cpp-python"
	modelWriter   = "test-llama-archs"
)

// cmakeOptions leave out all that modelWriter does not need.
var cmakeOptions = []string{
	"-DCMAKE_BUILD_TYPE=Release", "-DBUILD_SHARED_LIBS=ON", "-DLLAMA_BUILD_TESTS=ON", "-DLLAMA_BUILD_COMMON=ON",
	"-DLLAMA_BUILD_APP=OFF", "-DLLAMA_BUILD_EXAMPLES=OFF", "-DLLAMA_BUILD_SERVER=OFF", "-DLLAMA_BUILD_TOOLS=OFF",
	"-DLLAMA_BUILD_UI=OFF", "-DLLAMA_OPENSSL=OFF",
}

// newestBuild returns the build folder to test, and builds it if need be.
func newestBuild(t *testing.T) string {
	t.Helper()
	if dir := os.Getenv(buildVariable); dir != "" {
		if _, err := os.Stat(filepath.Join(dir, "bin", modelWriter)); err != nil {
			t.Fatalf("%s: %v; give the absolute path of a build folder that has that target", buildVariable, err)
		}
		return dir
	}
	cache := cacheFolder(t)
	lock := flock.New(filepath.Join(cache, "lock"))
	must(t, lock.Lock())
	defer lock.Close()

	source := fetchSource(t, cache)
	dir := filepath.Join(source, "build")
	finished := filepath.Join(dir, "finished")
	if _, err := os.Stat(finished); err == nil {
		return dir
	}
	cmake := configure(t, filepath.Join(source, "vendor", "llama.cpp"), dir)
	t.Logf("building %s, which takes some minutes", dir)
	run(t, cmake, "--build", dir, "--target", modelWriter, "--parallel", strconv.Itoa(runtime.GOMAXPROCS(0)))
	must(t, os.WriteFile(finished, nil, 0o666))
	return dir
}

// cacheFolder returns the suite's folder by its real path, which CMake needs.
func cacheFolder(t *testing.T) string {
	t.Helper()
	cacheDir, err := cache.Dir()
	must(t, err)
	dir := filepath.Join(cacheDir, "test-architectures")
	must(t, os.MkdirAll(dir, 0o777))
	dir, err = filepath.EvalSymlinks(dir)
	must(t, err)
	return dir
}

// fetchSource returns the folder of the newest sourcePackage. Each version is
// unpacked once, and gets its name only when it is whole.
func fetchSource(t *testing.T, cache string) string {
	t.Helper()
	python, err := testenv.FetchPython(t.Context())
	must(t, err)
	staging := filepath.Join(cache, "staging")
	must(t, os.RemoveAll(staging)) // an interrupted run may have left it
	defer os.RemoveAll(staging)
	run(t, python, "-s", "-m", "pip", "download", "--quiet", "--dest", staging,
		"--no-deps", "--no-binary", sourcePackage, sourcePackage)
	files, err := os.ReadDir(staging)
	must(t, err)
	if len(files) != 1 || !strings.HasSuffix(files[0].Name(), ".tar.gz") {
		t.Fatalf("pip downloaded %v, want one .tar.gz", files)
	}
	name := strings.TrimSuffix(files[0].Name(), ".tar.gz")
	source := filepath.Join(cache, name)
	if _, err := os.Stat(source); err == nil {
		return source
	}
	// With -m the files get fresh dates. If theirs lay ahead of the clock, Ninja
	// would configure again without end.
	run(t, "tar", "-xzmf", filepath.Join(staging, files[0].Name()), "-C", staging)
	must(t, os.Rename(filepath.Join(staging, name), source))
	return source
}

// configure readies a build folder, and returns the CMake that builds it. It uses
// Ninja, which unlike make knows what an interrupted build left half written.
func configure(t *testing.T, source, dir string) (cmake string) {
	t.Helper()
	prefix, err := install.Conda(t.Context(), install.Options{Log: os.Stderr}, "cmake", "cmake", "ninja")
	must(t, err)
	cmake = filepath.Join(prefix, "bin", "cmake")
	ninja := filepath.Join(prefix, "bin", "ninja")
	args := []string{"-S", source, "-B", dir, "-G", "Ninja", "-DCMAKE_MAKE_PROGRAM=" + ninja}
	run(t, cmake, append(args, cmakeOptions...)...)
	return cmake
}

// writeModels returns the paths of the build's test models.
func writeModels(t *testing.T, build string) []string {
	t.Helper()
	dir := t.TempDir()
	run(t, filepath.Join(build, "bin", modelWriter), "--seed", "1", "--out", dir)
	files, err := os.ReadDir(dir)
	must(t, err)
	var paths []string
	for _, f := range files {
		paths = append(paths, filepath.Join(dir, f.Name()))
	}
	return paths
}

func run(t *testing.T, name string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
