//go:build cgo

// Package llama drives llama.cpp over prompts: it loads the model, cuts the
// prompts into chunks and runs the decode loop.
//
// A [Session] does that in the calling process. [Record] does it in a child,
// under a [hook.Recorder], and keeps what was recorded even if the child crashes.
package llama

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
)

// The defaults and limits of Options, in tokens or threads.
const (
	DefaultContext = 4096
	// maxWholePrompt is the longest prompt that by default is not cut.
	maxWholePrompt = 32768
	cpuUbatch      = 512
	gpuUbatch      = 2048
	// maxThreads is GGML_MAX_N_THREADS.
	maxThreads = 512
	// maxContext is above any model's trained context, and far below int32's end.
	maxContext = 1 << 24
)

// AllLayers is the GPULayers that puts the whole model on the GPU.
const AllLayers = 999

// Options are the model and the engine's flags. Zero means the default, except
// in GPULayers.
type Options struct {
	Engine
	Model    string
	Adapters []string

	Devices     []string // names, or "none" for the CPU alone
	GPULayers   int
	TensorSplit []float32

	Context, Batch, Ubatch, Threads int
	Flash                           string // on, off or auto
	CacheK, CacheV                  string // a key of ggml.CacheTypes
	// Generate is how many tokens to generate after each prompt, greedily.
	Generate int
}

var flashModes = map[string]ggml.Flash{
	"":     ggml.FlashAuto,
	"auto": ggml.FlashAuto,
	"on":   ggml.FlashOn,
	"off":  ggml.FlashOff,
}

// Validate finds the mistakes that show without loading the engine.
func (o Options) Validate() error {
	for _, f := range []struct {
		name        string
		value, most int
	}{
		{"-c", o.Context, maxContext}, {"-b", o.Batch, maxContext}, {"-ub", o.Ubatch, maxContext},
		{"-n", o.Generate, maxContext}, {"-t", o.Threads, maxThreads},
	} {
		if f.value < 0 || f.value > f.most {
			return fmt.Errorf("%s %d: give a number from 0 to %d", f.name, f.value, f.most)
		}
	}
	if _, ok := flashModes[o.Flash]; !ok {
		return fmt.Errorf("-fa %s: give on, off or auto", o.Flash)
	}
	for _, name := range []string{o.CacheK, o.CacheV} {
		if _, ok := ggml.CacheTypes[cmp.Or(name, "f16")]; !ok {
			known := slices.Sorted(maps.Keys(ggml.CacheTypes))
			return fmt.Errorf("%s is not a cache type: give one of %s", name, strings.Join(known, ", "))
		}
	}
	if len(o.Devices) > 1 && slices.Contains(o.Devices, "none") {
		return errors.New("--device none means the CPU alone, and cannot go with other devices")
	}
	return nil
}

// threads returns the threads that the options call for: by default, one for
// each core that the process may use.
func (o Options) threads() int {
	if o.Threads != 0 {
		return o.Threads
	}
	return min(runtime.GOMAXPROCS(0), maxThreads)
}
