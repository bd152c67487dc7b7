package install

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// Conda gives a prefix called name in the cache, with conda-forge packages in
// it, and installs it first if it is missing, as Install does an engine.
func Conda(ctx context.Context, o Options, name string, specs ...string) (prefix string, err error) {
	prefix, err = cacheEntry{
		name: name,
		check: func(dir string) error {
			_, err := os.Stat(filepath.Join(dir, "conda-meta"))
			return err
		},
		fill: func(dir, home string) error { return fromConda(ctx, o, specs, dir, home) },
	}.ensure(ctx, o)
	if err != nil {
		return "", fmt.Errorf("installing %s: %w", name, err)
	}
	return prefix, nil
}

// condaSpec picks the package that can use the GPU. On Linux the builds called
// cpu have the Vulkan backend (8224 and 9222 do), which drives any maker's GPU,
// where the solver's own choice could be gigabytes of CUDA. On macOS there is one
// build for each processor, and Apple silicon's has Metal.
func condaSpec(build int, goos string) string {
	if goos == "darwin" {
		return fmt.Sprintf("llama.cpp=%d", build)
	}
	return fmt.Sprintf("llama.cpp=%d=cpu*", build)
}

func condaOnPath() string {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}

func fromConda(ctx context.Context, o Options, specs []string, dir, home string) error {
	conda := condaOnPath()
	if conda == "" {
		var err error
		conda, err = ownMicromamba(ctx, o)
		if err != nil {
			return fmt.Errorf("none of micromamba, mamba and conda is on PATH: %w", err)
		}
	}
	fmt.Fprintf(o.log(), "Downloading %s and what it needs from conda-forge, with %s, into %s\n",
		strings.Join(specs, " "), filepath.Base(conda), home)
	args := []string{"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}
	cmd := exec.CommandContext(ctx, conda, append(args, specs...)...)
	// The prefix is no environment of the user's, so ask conda to keep it off their list.
	cmd.Env = append(os.Environ(), "CONDA_REGISTER_ENVS=false")
	// An interrupt lets it leave its package cache in order. The kill follows.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 3 * time.Second
	output, err := cmd.CombinedOutput()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		return fmt.Errorf("%s failed (%w):\n%s", filepath.Base(conda), err, lastLines(string(output), 20))
	}
	return nil
}

func lastLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}

var micromambaRelease = release{"https://api.github.com/repos/mamba-org/micromamba-releases", "2.4.0-1"}

// condaPlatforms gives conda's name for each platform.
var condaPlatforms = map[string]string{
	"linux/amd64":  "linux-64",
	"linux/arm64":  "linux-aarch64",
	"darwin/amd64": "osx-64",
	"darwin/arm64": "osx-arm64",
}

// ownMicromamba gives the path of a micromamba in the cache, for a machine that
// has no conda. It is one static program.
func ownMicromamba(ctx context.Context, o Options) (string, error) {
	const name = "micromamba"
	home, err := cacheEntry{
		name: name,
		check: func(dir string) error {
			_, err := exec.LookPath(filepath.Join(dir, name))
			return err
		},
		fill: func(dir, home string) error {
			path := filepath.Join(dir, name)
			assets := []string{name + "-" + condaPlatforms[platform]}
			if err := micromambaRelease.save(ctx, o, assets, path, home); err != nil {
				return err
			}
			return os.Chmod(path, 0o755)
		},
	}.ensure(ctx, o)
	return filepath.Join(home, name), err
}
