//go:build cgo

package llama

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/chat"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/profile"
)

// A Session is a loaded model, with prompts that are ready to run.
type Session struct {
	Files *gguf.Model
	// Weights are Files, and the files of the adapters and of the projector.
	Weights  hook.Files
	Model    ggml.Model
	GPUs     []ggml.Device
	Settings profile.Settings
	Chunks   []Chunk
	// Packs has the Chunks in the groups that share the cache, once [Session.Pack] has been called.
	Packs []Pack
	// PromptTokens has the length of each prompt that runs, and ChatHashes its [profile.Prompt.TokensSHA256].
	PromptTokens []int
	ChatHashes   []string

	options  Options
	loaded   ggml.ModelOptions
	chats    *chat.Renderer // nil until a chat needs it
	adapters []ggml.Adapter
	context  *ggml.Context
	encoder  *imageEncoder // nil for text alone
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
	paths := slices.Concat([]string{o.Model}, o.Adapters)
	if o.Vision.Projector != "" {
		paths = append(paths, o.Vision.Projector)
	}
	for i, path := range paths {
		open := gguf.Open
		if i == 0 { // --override-kv is for the model alone
			open = o.OpenModel
		}
		file, err := open(path)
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

// load loads the model, cuts the prompts, and checks that the engine takes the options.
func (s *Session) load(prompts []prompt.Prompt) (err error) {
	if s.GPUs, err = s.options.gpus(); err != nil {
		return err
	}
	if err := s.options.checkCacheTypes(); err != nil {
		return err
	}
	// Only a loaded model can count the prompts' tokens, so the first fit is a guess.
	memory := s.measureMemory()
	guess := memory.fit(DefaultContext)
	if err := s.loadAndPlan(prompts, guess); err != nil {
		return err
	}
	if needed := memory.fit(max(DefaultContext, s.contextLen())); needed != guess {
		if s.encoder != nil {
			s.encoder.Close()
		}
		s.Model.Close()
		if err := s.loadAndPlan(prompts, needed); err != nil {
			return err
		}
	}
	return s.Model.CheckInGraph(s.loaded, s.contextOptions())
}

func (s *Session) loadAndPlan(prompts []prompt.Prompt, f fitted) error {
	if err := s.loadModel(f); err != nil {
		return err
	}
	o := &s.options
	trained := cmp.Or(s.Model.TrainedContext(), DefaultContext)
	if o.Context == TrainedContext {
		o.Context = trained
	}
	s.Settings = profile.Settings{
		Context:        cmp.Or(o.Context, min(DefaultContext, trained)),
		Threads:        o.threads(),
		FlashAttention: cmp.Or(o.Flash, "auto"),
		CacheTypeK:     cmp.Or(o.CacheK, "f16"),
		CacheTypeV:     cmp.Or(o.CacheV, "f16"),
		Fitted:         f.String(),
	}
	for _, flag := range o.FurtherFlags() {
		s.Settings.Further = append(s.Settings.Further, strings.Join(flag, " "))
	}
	s.Chunks = nil
	s.PromptTokens = nil
	s.ChatHashes = nil
	plan := s.planChunks
	if o.Vision.Projector != "" {
		plan = s.planImageChunks
	}
	if err := plan(prompts); err != nil {
		return err
	}
	if o.Generate == UntilEnd {
		s.generateUntilEnd(trained)
	}
	return nil
}

// generateUntilEnd lets each prompt's generation fill the context.
func (s *Session) generateUntilEnd(trained int) {
	if s.IsEncoder() {
		for i := range s.Chunks {
			if s.Chunks[i].Generate > 0 { // it has a decoder, whose context starts empty
				s.Chunks[i].Generate = s.Settings.Context
			}
		}
		return
	}
	if s.options.Context == 0 && s.Settings.CutAt == 0 {
		s.Settings.Context = max(s.Settings.Context, min(trained, maxWholePrompt))
	}
	room := s.Settings.Context
	if table, learned := s.Files.Tensor("position_embd.weight"); learned && len(table.Shape) == 2 {
		room = min(room, int(table.Shape[1]))
	}
	for i := range s.Chunks {
		c := &s.Chunks[i]
		if i == len(s.Chunks)-1 || s.Chunks[i+1].Prompt != c.Prompt {
			c.Generate = room - len(c.Lead) - len(c.Tokens)
		}
	}
}

func (s *Session) loadModel(f fitted) (err error) {
	o := s.options
	s.loaded = ggml.ModelOptions{
		GPULayers: o.GPULayers, TensorSplit: o.TensorSplit, SplitRows: o.SplitMode == "row",
		NoMmap: o.NoMmap, NoRepack: o.NoRepack, Keys: o.Keys,
		Tensors: tensorOverrides(s.Files, slices.Concat(o.Placements, f.placements())),
	}
	if f.limitsLayers {
		s.loaded.GPULayers = f.gpuLayers
	}
	if len(o.Devices) > 0 || o.SplitMode == "none" {
		s.loaded.Devices = s.GPUs
	}
	s.Model, err = ggml.LoadModel(s.Files.Files[0], s.loaded)
	if err != nil {
		return fmt.Errorf("%s: %w", o.Model, err)
	}
	s.adapters = nil
	for i, path := range o.Adapters {
		adapter, err := s.Model.LoadAdapter(path, o.scale(i))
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
