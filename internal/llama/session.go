//go:build cgo

package llama

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/profile"
)

// smallestBatch is where the search for a batch that fits the GPU gives up.
const smallestBatch = 64

// decoderTokens is how many tokens an encoder-decoder generates by default.
// Its decoder sees nothing of the prompt, so without some it would go unseen.
const decoderTokens = 64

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

// threads returns the threads that the options call for: by default, one for
// each core that the process may use.
func (o Options) threads() int { return cmp.Or(o.Threads, min(runtime.GOMAXPROCS(0), maxThreads)) }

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
	s.Settings = profile.Settings{
		Context:        cmp.Or(o.Context, min(DefaultContext, cmp.Or(s.Model.TrainedContext(), DefaultContext))),
		Threads:        o.threads(),
		FlashAttention: cmp.Or(o.Flash, "auto"),
		CacheTypeK:     cmp.Or(o.CacheK, "f16"),
		CacheTypeV:     cmp.Or(o.CacheV, "f16"),
	}
	return s.plan(prompts)
}

func (s *Session) loadModel() (err error) {
	o := s.options
	if s.GPUs, err = GPUs(o.Devices); err != nil {
		return err
	}
	placement := ggml.ModelOptions{GPULayers: o.GPULayers, TensorSplit: o.TensorSplit}
	if len(o.Devices) > 0 {
		placement.Devices = s.GPUs
	}
	if s.Model, err = ggml.LoadModel(s.Files.Files[0], placement); err != nil {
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

// bidirectional reports whether a token of the prompt attends to later ones, so
// that a chunk has to run as one batch.
func (s *Session) bidirectional() bool {
	causal, stated := s.Files.Bool(s.Files.Architecture + ".attention.causal")
	return s.Model.HasEncoder() || stated && !causal || slices.Contains(silentEncoders, s.Files.Architecture)
}

// silentEncoders attend within one batch only, and their files do not say so.
var silentEncoders = []string{"gemma-embedding", "llama-embed"}

// plan cuts the prompts into chunks. By default a prompt runs whole if it can, since
// what grows with the context overflows only at its end. A longer text is a corpus.
func (s *Session) plan(prompts []prompt.Prompt) error {
	generate, twoStacks := s.options.Generate, s.Model.HasEncoder() && s.Model.HasDecoder()
	chunkLen := s.Settings.Context
	wholeLen := chunkLen
	if s.options.Context == 0 {
		wholeLen = max(chunkLen, min(s.Model.TrainedContext(), LongestPrompt))
	}
	reserved := generate // of the context, for what is generated
	switch {
	case twoStacks:
		generate = min(cmp.Or(generate, decoderTokens), chunkLen)
		reserved = 0
	case generate > 0 && s.bidirectional():
		return errors.New("-n: this model is an encoder, and cannot generate tokens")
	}
	for i, p := range prompts {
		tokens, err := tokenize(s.Model, p)
		if err != nil {
			return err
		}
		size := len(tokens)
		switch {
		case size+reserved <= wholeLen, size <= wholeLen && s.options.Context == 0:
			s.Settings.Context = max(s.Settings.Context, size+reserved)
		case reserved >= chunkLen:
			return fmt.Errorf("-n %d leaves no room for a prompt in a context of %d tokens; raise -c", generate, chunkLen)
		default:
			size = chunkLen - reserved
			s.Settings.CutAt = chunkLen
		}
		var lead []int32
		if tokens[0] == s.Model.Vocabulary().BOS() && !s.bidirectional() {
			lead = tokens[:1]
		}
		chunks := cut(i, tokens, size, lead)
		for j := range chunks {
			if twoStacks || j == len(chunks)-1 {
				chunks[j].Generate = generate
			}
		}
		s.Chunks, s.PromptTokens = append(s.Chunks, chunks...), append(s.PromptTokens, len(tokens))
	}
	return s.checkPositions()
}

// checkPositions refuses a chunk that is longer than a table of learned positions.
// Past its end the CPU aborts, and a GPU reads whatever lies there.
func (s *Session) checkPositions() error {
	table, learned := s.Files.Tensor("position_embd.weight")
	if longest := s.longest(); learned && len(table.Shape) == 2 && int64(longest) > table.Shape[1] {
		return fmt.Errorf("-c %d makes a chunk of %d tokens, and this model has only %d positions; give -c %[3]d or less",
			s.Settings.Context, longest, table.Shape[1])
	}
	return nil
}

// longest returns the most tokens that a chunk puts in the context.
func (s *Session) longest() (tokens int) {
	for _, c := range s.Chunks {
		tokens = max(tokens, len(c.Lead)+c.Len())
	}
	return tokens
}

// Start makes the context, with room for the longest chunk only. A nil callback
// means no hook. Calling it again replaces the context.
func (s *Session) Start(callback ggml.Callback) (err error) {
	if s.context != nil {
		s.context.Close()
	}
	o := ggml.ContextOptions{
		Threads: s.Settings.Threads, Flash: flashModes[s.options.Flash], Adapters: s.adapters, Callback: callback,
		TypeK: ggml.CacheTypes[s.Settings.CacheTypeK], TypeV: ggml.CacheTypes[s.Settings.CacheTypeV],
	}
	if o.Flash == ggml.FlashAuto && !o.TypeV.IsFloat() {
		o.Flash = ggml.FlashOn // a quantized V needs it, and older builds have no auto
	}
	o.Rank = slices.ContainsFunc(s.Files.Tensors, func(t gguf.Tensor) bool { return strings.HasPrefix(t.Name, "cls.") })
	o.Len = s.longest()
	width, adjustable := s.width(o.Len)
	for ; ; width /= 2 {
		o.Batch = min(width, o.Len)
		s.context, err = s.Model.NewContext(o)
		if err == nil {
			s.context.SetEmbeddings(s.alwaysPools())
		}
		if !errors.Is(err, ggml.ErrFailed) || !adjustable || o.Batch <= smallestBatch {
			s.Settings.Batch, s.Settings.Ubatch = max(s.options.Batch, width), width
			return err
		}
		width = o.Batch
	}
}

// width returns the most tokens in one graph, and whether it is only a default.
// Batches are handed to the engine one graph at a time, so that each column's
// token is known. That leaves -b nothing to do but cap -ub.
func (s *Session) width(longest int) (width int, adjustable bool) {
	o := s.options
	if s.Settings.Ubatch != 0 { // an earlier context has settled it
		return s.Settings.Ubatch, false
	}
	if s.bidirectional() {
		return longest, false
	}
	width = cpuBatch
	if len(s.GPUs) > 0 {
		width = s.fitLogits(gpuBatch)
	}
	width = cmp.Or(o.Ubatch, width)
	return min(width, cmp.Or(o.Batch, width)), o.Ubatch == 0 && len(s.GPUs) > 0
}
