//go:build cgo

package llama

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/profile"
)

// A Session is a loaded model, with prompts that are ready to run.
type Session struct {
	Files *gguf.Model
	// Weights are Files, and the files of the adapters.
	Weights  hook.Files
	Model    ggml.Model
	GPUs     []ggml.Device
	Settings profile.Settings
	Chunks   []Chunk
	// PromptTokens has the length of each prompt.
	PromptTokens []int

	options  Options
	adapters []ggml.Adapter
	context  *ggml.Context
}

// Open loads the engine and the model into this process, and cuts the prompts
// into chunks. Call [Session.Start] next.
func Open(o Options, prompts []prompt.Prompt) (*Session, error) {
	s, err := prepare(o)
	if err != nil {
		return nil, err
	}
	return s, s.load(prompts)
}

// prepare opens the files of the model and its adapters, and loads the engine.
func prepare(o Options) (*Session, error) {
	s := &Session{options: o}
	for _, path := range slices.Concat([]string{o.Model}, o.Adapters) {
		file, err := gguf.Open(path)
		if err != nil {
			return nil, err
		}
		if err := file.CheckZeros(); err != nil {
			return nil, err
		}
		s.Weights = append(s.Weights, file)
	}
	s.Files = s.Weights[0]
	return s, o.Load()
}

func (s *Session) load(prompts []prompt.Prompt) error {
	if err := s.loadModel(); err != nil {
		return err
	}
	o := s.options
	context := o.Context
	if context == 0 {
		trained := cmp.Or(s.Model.TrainedContext(), DefaultContext)
		context = min(DefaultContext, trained)
	}
	s.Settings = profile.Settings{
		Context:        context,
		Threads:        o.threads(),
		FlashAttention: cmp.Or(o.Flash, "auto"),
		CacheTypeK:     cmp.Or(o.CacheK, "f16"),
		CacheTypeV:     cmp.Or(o.CacheV, "f16"),
	}
	return s.planChunks(prompts)
}

func (s *Session) loadModel() (err error) {
	o := s.options
	s.GPUs, err = GPUs(o.Devices)
	if err != nil {
		return err
	}
	placement := ggml.ModelOptions{GPULayers: o.GPULayers, TensorSplit: o.TensorSplit}
	if len(o.Devices) > 0 {
		placement.Devices = s.GPUs
	}
	s.Model, err = ggml.LoadModel(s.Files.Files[0], placement)
	if err != nil {
		return fmt.Errorf("%s: %w", o.Model, err)
	}
	for _, path := range o.Adapters {
		adapter, err := s.Model.LoadAdapter(path)
		if err != nil {
			return err
		}
		s.adapters = append(s.adapters, adapter)
	}
	return nil
}

// IsEncoder reports whether the prompt goes to an encoder. Its tokens attend to later
// ones, so a chunk has to run as one batch, and there are no logits for it.
func (s *Session) IsEncoder() bool {
	causal, stated := s.Files.Bool(s.Files.Architecture + ".attention.causal")
	return s.Model.HasEncoder() || stated && !causal || slices.Contains(undeclaredEncoders, s.Files.Architecture)
}

// undeclaredEncoders attend within one batch only, and their files do not say so.
var undeclaredEncoders = []string{"gemma-embedding", "llama-embed"}
