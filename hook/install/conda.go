package install

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/term"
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

// condaForge is conda-forge's package, as a source.
type condaForge struct{ o Options }

// condaSpec names a variant of the package, in a version that may be *. On Linux the builds called cpu
// have the Vulkan backend, from 8224 on. On macOS there is one build for each processor, and
// Apple silicon's has Metal.
func condaSpec(version, variant string) string {
	switch variant {
	case "metal", "cpu":
		return "llama.cpp=" + version
	case "vulkan":
		return "llama.cpp=" + version + "=cpu*"
	}
	return "llama.cpp=" + version + "=" + variant + "*"
}

// newest is the same for every variant, so that one which lags does not cost the newest architectures.
func (s condaForge) newest(ctx context.Context, _ string) (int, error) {
	return s.solve(ctx, condaSpec("*", general))
}

func (s condaForge) fill(ctx context.Context, v version, dir, home string) error {
	spec := condaSpec(strconv.Itoa(v.build), v.variant)
	if v.variant != general {
		if _, err := s.solve(ctx, spec); err != nil {
			return unusableError{errors.New("conda-forge has no such package for this machine")}
		}
	}
	return fromConda(ctx, s.o, []string{spec}, dir, home)
}

// solve gives the build that conda would install for spec. Its solver knows the machine's
// C library and CUDA driver.
func (s condaForge) solve(ctx context.Context, spec string) (int, error) {
	conda, err := findConda(ctx, s.o)
	if err != nil {
		return 0, err
	}
	nowhere := filepath.Join(os.TempDir(), "rangeprof-"+rand.Text())
	var answer bytes.Buffer
	if err := condaCreate(ctx, conda, nowhere, &answer, spec, "--dry-run", "--json"); err != nil {
		return 0, err
	}
	var plan struct {
		Actions struct {
			Link []struct{ Name, Version string }
		}
	}
	if err := json.Unmarshal(answer.Bytes(), &plan); err != nil {
		return 0, fmt.Errorf("%s gave no plan in JSON: %w", filepath.Base(conda), err)
	}
	for _, p := range plan.Actions.Link {
		if p.Name == "llama.cpp" {
			return parseBuild(p.Version)
		}
	}
	return 0, fmt.Errorf("%s plans no llama.cpp", filepath.Base(conda))
}

func condaOnPath() string {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}

func findConda(ctx context.Context, o Options) (string, error) {
	if conda := condaOnPath(); conda != "" {
		return conda, nil
	}
	conda, err := ownMicromamba(ctx, o)
	if err != nil {
		return "", fmt.Errorf("none of micromamba, mamba and conda is on PATH: %w", err)
	}
	return conda, nil
}

func fromConda(ctx context.Context, o Options, specs []string, dir, home string) error {
	conda, err := findConda(ctx, o)
	if err != nil {
		return err
	}
	fmt.Fprintf(o.log(), "Downloading %s and what it needs from conda-forge, with %s, into %s\n",
		strings.Join(specs, " "), filepath.Base(conda), home)
	// Only conda knows its progress, and it shows that on a terminal.
	if hasWidth(o.Log) {
		return condaCreate(ctx, conda, dir, o.Log, specs...)
	}
	return condaCreate(ctx, conda, dir, &bytes.Buffer{}, slices.Concat(specs, []string{"--quiet"})...)
}

// hasWidth reports whether w is a terminal of some width. On one with none, micromamba's bars do not end.
func hasWidth(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	width, _, err := term.GetSize(int(file.Fd()))
	return err == nil && width > 0
}

// condaCreate runs conda's create command, with its standard output going to out.
func condaCreate(ctx context.Context, conda, dir string, out io.Writer, more ...string) error {
	args := []string{"create", "--yes", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}
	cmd := exec.CommandContext(ctx, conda, append(args, more...)...)
	// The prefix is no environment of the user's, so ask conda to keep it off their list.
	cmd.Env = append(os.Environ(), "CONDA_REGISTER_ENVS=false")
	// An interrupt lets it leave its package cache in order. The kill follows.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 3 * time.Second
	var errorText strings.Builder
	cmd.Stdout = out
	cmd.Stderr = &errorText
	err := cmd.Run()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err == nil {
		return nil
	}
	text := errorText.String()
	if kept, ok := out.(*bytes.Buffer); ok {
		text = kept.String() + text
	}
	return fmt.Errorf("%s failed (%w):\n%s", filepath.Base(conda), err, lastLines(text, 20))
}

func lastLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
