// Package install finds the llama.cpp that rangeprof loads, and installs one
// where there is none. It reads files only: no library is loaded, and none of
// the engine's programs is run.
package install

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
)

// Pinned is the llama.cpp build that Find installs.
const Pinned = 9222

// An Engine is a llama.cpp built as shared libraries.
type Engine struct {
	Dir     string // holds libllama
	Library string // full path of libllama
	Build   string // such as b9222; empty if it cannot be told
	Commit  string // empty if it cannot be told
	Source  string // how it was found: --llama, RANGEPROF_LLAMA, PATH or managed
}

// Options configure Find and Install. The zero value is silent and may download.
type Options struct {
	Dir     string    // the value of --llama
	Offline bool      // download nothing
	Log     io.Writer // gets a line for each download
	// Progress, if set, is called as a release archive downloads, with counts of bytes.
	Progress func(file string, done, total int64)
	// CondaOnly downloads micromamba if there is no conda, rather than the release archive.
	CondaOnly bool
}

func (o Options) log() io.Writer {
	if o.Log == nil {
		return io.Discard
	}
	return o.Log
}

// Find gives the first engine of: Options.Dir, RANGEPROF_LLAMA, the llama.cpp
// whose programs are on PATH, and the managed copy, which it installs if need
// be. One that was named and cannot be used is an error. One on PATH that cannot
// be used is skipped, with the reason in the log.
func Find(ctx context.Context, o Options) (Engine, error) {
	if o.Dir != "" {
		return engineAt("--llama", o.Dir)
	}
	if dir := os.Getenv("RANGEPROF_LLAMA"); dir != "" {
		return engineAt("RANGEPROF_LLAMA", dir)
	}
	if program := programOnPath(); program != "" {
		e, err := engineAt("PATH", program)
		if err == nil {
			return e, nil
		}
		fmt.Fprintf(o.log(), "Not using the llama.cpp on %v.\nUsing the managed b%d instead.\n", err, Pinned)
	}
	return Install(ctx, o, Pinned)
}

// Install gives the managed copy of a llama.cpp build, and downloads it first if
// the cache lacks it: from conda-forge if micromamba, mamba or conda is on PATH,
// else as the official release archive. Any number of runs may call it at once.
func Install(ctx context.Context, o Options, build int) (Engine, error) {
	home, err := cacheEntry{
		name: fmt.Sprintf("llama.cpp-b%d", build),
		check: func(dir string) error {
			_, err := libraryUnder(dir)
			return err
		},
		fill: func(dir, home string) error {
			if condaOnPath() == "" && !o.CondaOnly {
				return fromArchive(ctx, o, build, dir, home)
			}
			return fromConda(ctx, o, []string{condaSpec(build, runtime.GOOS)}, dir, home)
		},
	}.ensure(ctx, o)
	if err != nil {
		const hint = "To use a build of your own, pass --llama DIR"
		return Engine{}, fmt.Errorf("installing llama.cpp b%d: %w\n%s", build, err, hint)
	}
	e, err := engineAt("managed", home)
	e.Build = fmt.Sprintf("b%d", build)
	return e, err
}

// engineAt gives the engine at path, which is a folder, a library or a program.
func engineAt(source, path string) (Engine, error) {
	library, err := libraryAt(path)
	if err != nil {
		return Engine{}, fmt.Errorf("%s: %w", source, err)
	}
	e := Engine{Dir: filepath.Dir(library), Library: library, Source: source}
	if err := e.checkGGML(); err != nil {
		return Engine{}, fmt.Errorf("%s: %w", source, err)
	}
	e.Build, e.Commit = e.version()
	return e, nil
}
