//go:build models

package models

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/cache"
	"github.com/rangeprof/rangeprof/internal/testenv"
)

// converterBuild is conda-forge's last llama.cpp with convert_hf_to_gguf.py.
const converterBuild = 8224

// A pythonEnv has Python, and a folder in the cache for all that the tests make.
type pythonEnv struct {
	prefix string // of the conda environment
	dir    string
}

func newPythonEnv(t *testing.T) pythonEnv {
	t.Helper()
	cacheDir, err := cache.Dir()
	must(t, err)
	// PyPI's PyTorch would bring gigabytes of CUDA.
	prefix, err := install.Conda(t.Context(), install.Options{Log: os.Stderr}, "pytorch-2.9.1",
		"python=3.12", "pytorch-cpu=2.9.1", "pip")
	must(t, err)
	w := pythonEnv{prefix: prefix, dir: filepath.Join(cacheDir, "test-models")}
	must(t, os.MkdirAll(w.dir, 0o777))
	t.Setenv("HF_HUB_CACHE", filepath.Join(w.dir, "hub"))
	t.Setenv("PYTHONDONTWRITEBYTECODE", "1")
	t.Setenv("PYTHONNOUSERSITE", "1")
	w.python(t, "-m", "pip", "install", "--quiet", "--requirement", "requirements.txt")
	return w
}

// python runs the environment's Python with its own libraries. A wheel that loaded
// first would bring in the system's C++ runtime, which may be too old for PyTorch.
func (w pythonEnv) python(t *testing.T, args ...string) string {
	t.Helper()
	launch := []string{"LD_LIBRARY_PATH=" + filepath.Join(w.prefix, "lib"), filepath.Join(w.prefix, "bin", "python")}
	return run(t, "env", append(launch, args...)...)
}

// convert returns the model's folder as downloaded, and its F32 GGUF.
func (w pythonEnv) convert(t *testing.T, repo string) (folder, gguf string) {
	t.Helper()
	gguf = filepath.Join(w.dir, filepath.Base(repo)+"-F32.gguf")
	converter := testenv.Program(t, converterBuild, "convert_hf_to_gguf.py")
	return strings.TrimSpace(w.python(t, "convert.py", repo, gguf, "--converter", converter)), gguf
}

// convertProjector returns the F32 GGUF of the model's image encoder and projector.
func (w pythonEnv) convertProjector(t *testing.T, repo string) string {
	t.Helper()
	gguf := filepath.Join(w.dir, "mmproj-"+filepath.Base(repo)+"-F32.gguf")
	converter := testenv.Program(t, converterBuild, "convert_hf_to_gguf.py")
	w.python(t, "convert.py", repo, gguf, "--converter", converter, "--mmproj")
	return gguf
}

func quantize(t *testing.T, f32, quantization string) string {
	t.Helper()
	gguf := strings.TrimSuffix(f32, "F32.gguf") + quantization + ".gguf"
	if _, err := os.Stat(gguf); err != nil {
		run(t, testenv.Program(t, testenv.Pinned, "llama-quantize"), f32, gguf+".part", quantization)
		must(t, os.Rename(gguf+".part", gguf))
	}
	return gguf
}

// run returns a command's standard output, and ends the test if it fails.
func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(stdout)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
