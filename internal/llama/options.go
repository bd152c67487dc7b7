//go:build cgo

// Package llama drives llama.cpp over prompts: it loads the model, cuts the
// prompts into chunks and runs the decode loop.
//
// A [Session] does that in the calling process. [Record] does it in a child,
// under a [hook.Recorder], and keeps what was recorded even if the child crashes.
package llama

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/chat"
	"github.com/rangeprof/rangeprof/internal/gguf"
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

// The values of Options that are no count.
const (
	AllLayers      = 999 // as GPULayers, puts the whole model on the GPU
	TrainedContext = -1  // as Context, is the length that the model was trained on
	UntilEnd       = -1  // as Generate, goes on until the text ends or the context is full
)

// Options are the model and the engine's flags. Zero means the default, except
// in GPULayers.
type Options struct {
	Engine
	Vision   Vision
	Model    string
	Adapters []string
	// Scales has a factor for each of the Adapters. Those that it lacks are 1.
	Scales []float32
	Keys   []ggml.KeyOverride

	Devices     []string // names, or "none" for the CPU alone
	GPULayers   int
	TensorSplit []float32
	SplitMode   string // none, layer or row
	MainGPU     int    // the one GPU that SplitMode none uses, or -1 for the CPU alone
	Placements  []Placement
	// Fit, if set, keeps on the CPU as much as the GPUs have no room for.
	Fit *Fit

	NoMmap, NoRepack, CacheOnHost, NoOpOffload bool

	Context, Batch, Ubatch, Threads int
	Flash                           string // on, off or auto
	CacheK, CacheV                  string // ggml's name of a type
	Pooling                         string
	RoPE                            ggml.RoPE
	// Generate is how many tokens to generate after each prompt, greedily.
	Generate int
	// Parallel is the most chunks that share a batch.
	Parallel int

	Chat chat.Options
	// MaxChunks is how many chunks are taken from the start of the prompts.
	MaxChunks int
	// NoLead gives a chunk no BOS of its own, so that it has a whole context of the prompt's tokens.
	NoLead bool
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
		name               string
		value, least, most int
	}{
		{"-c", o.Context, TrainedContext, maxContext}, {"-n", o.Generate, UntilEnd, maxContext},
		{"-b", o.Batch, 0, maxContext}, {"-ub", o.Ubatch, 0, maxContext}, {"-t", o.Threads, 0, maxThreads},
		{"-np", o.Parallel, 0, maxContext},
	} {
		if f.value < f.least || f.value > f.most {
			return fmt.Errorf("%s %d: give a number from 0 to %d", f.name, f.value, f.most)
		}
	}
	if _, ok := flashModes[o.Flash]; !ok {
		return fmt.Errorf("-fa %s: give on, off or auto", o.Flash)
	}
	if o.SplitMode == "tensor" {
		return errors.New("-sm tensor: the hook cannot read a tensor that is split among GPUs; give -sm layer")
	}
	for _, f := range []struct {
		name, value string
		choices     []string
	}{
		{"-sm", o.SplitMode, []string{"none", "layer", "row"}},
		{"--pooling", o.Pooling, ggml.Poolings},
		{"--rope-scaling", o.RoPE.Scaling, ggml.RoPEScalings},
	} {
		if f.value != "" && !slices.Contains(f.choices, f.value) {
			return fmt.Errorf("%s %s: give one of %s", f.name, f.value, strings.Join(f.choices, ", "))
		}
	}
	if len(o.Devices) > 1 && slices.Contains(o.Devices, "none") {
		return errors.New("--device none means the CPU alone, and cannot go with other devices")
	}
	return nil
}

// OpenModel opens a model's files, with the metadata that the engine will see.
func (o Options) OpenModel(path string) (*gguf.Model, error) {
	model, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	for _, k := range o.Keys {
		model.Override(k.Key, k.Value)
	}
	return model, nil
}

// scale returns the factor of the i'th adapter.
func (o Options) scale(i int) float32 {
	if i < len(o.Scales) {
		return o.Scales[i]
	}
	return 1
}

// threads returns the threads that the options call for: by default, one for
// each core that the process may use.
func (o Options) threads() int {
	if o.Threads != 0 {
		return o.Threads
	}
	return min(runtime.GOMAXPROCS(0), maxThreads)
}
