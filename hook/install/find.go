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
)

// Pinned is the last build that is known to be good. Find installs it where the newest
// fails its check, or cannot be checked.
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
	// Check, if set, must pass for a build to be kept. It runs a model, on the GPU if it may and the
	// engine shows one. Only with a Check does Find install the newest build.
	Check func(ctx context.Context, e Engine, mayUseGPU bool) (usedGPU bool, err error)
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
	// ggml would search for a bare name, and drops any other mistake with a line in its log.
	if plugin := os.Getenv(pluginVariable); filepath.Base(plugin) != plugin && plugin != "" && !isFile(plugin) {
		fmt.Fprintf(o.log(), "%s has no effect, since %q is no file; name a plug-in, such as libggml-cuda.so.\n",
			pluginVariable, plugin)
	}
	if o.Dir != "" {
		return engineAt("--llama", o.Dir)
	}
	if dir := os.Getenv("RANGEPROF_LLAMA"); dir != "" {
		return engineAt("RANGEPROF_LLAMA", dir)
	}
	skipped := false
	for _, program := range programsOnPath() {
		e, err := engineAt("PATH", program)
		if err == nil {
			if skipped {
				fmt.Fprintf(o.log(), "Using that of %q instead.\n", program)
			}
			return e, nil
		}
		if !skipped {
			fmt.Fprintf(o.log(), "Not using the llama.cpp on %v.\n", err)
		}
		skipped = true
	}
	e, err := Manage(ctx, o, "", "")
	if err == nil && skipped {
		fmt.Fprintf(o.log(), "Using the managed %s instead.\n", e.Build)
	}
	if dir := ollamaOnPath(); dir != "" && !skipped {
		fmt.Fprintf(o.log(), "Not using Ollama's llama.cpp, which is in %q; --llama can name that folder.\n", dir)
	}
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
