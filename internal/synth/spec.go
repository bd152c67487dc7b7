// Package synth makes models with random weights that stock llama.cpp runs:
// tiny ones for the demo and the tests, and full-size ones for the benchmark.
//
// Activations are ordinary, about 1 in size, except where a [Plant] asks for
// something else. For decoders with attention in every layer, package oracle
// says what each of them must be.
package synth

import (
	"errors"
	"fmt"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// What every model has in common. The values are Qwen3's.
const (
	RopeBase    = 1e6
	NormEpsilon = 1e-6
)

// MarkerKey is a metadata key that is true in every model from this package.
const MarkerKey = "rangeprof.synthetic"

// A Spec describes a model. Equal Specs give equal files.
type Spec struct {
	Name         string
	Seed         uint64
	Architecture Architecture
	Type         gguf.Type // of the matrices; norms and routers are always F32

	Layers      int
	Width       int // of the residual stream
	FeedForward int // the width of ffn_down's activation, for each expert if there are any
	Heads       int
	KVHeads     int
	HeadSize    int
	Experts     int // Qwen3MoE and Qwen2MoE only
	ExpertsUsed int // by each token
	StateSize   int // of Mamba's state for a channel, or of a delta net's head
	StateHeads  int // of a delta net

	Vocabulary     int // at least MinVocabulary
	TrainedContext int
	Classifier     bool      // BERT and Qwen3 only: it has a reranker's head
	TiedHead       bool      // the head multiplies by token_embd
	ChatTemplate   string    // none if empty
	Shards         int       // 0 and 1 both mean one file
	AdapterRank    int       // of the LoRA adapter that WriteAdapter saves, or 0 for none
	Projector      Projector // that WriteProjector saves, or empty for none

	// Scales names further tensors of one element, such as blk.0.attn_k.k_scale. Each is 1.
	Scales []string

	Plants []Plant
	// Edit, if set, may change each tensor's values before they are encoded,
	// for instance to put a NaN among them. It gets the tensor's full name.
	Edit func(name string, values []float32)
	// RandomBlocks draws Q4_K blocks as they are written, instead of quantizing
	// weights held in memory. It rules out plants and edits, and leaves the
	// choice of experts to chance.
	RandomBlocks bool
}

// ChatML is a chat template that llama_chat_apply_template knows by its markers.
const ChatML = "{% for message in messages %}" +
	"{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}" +
	"{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"

// DemoPrompt is the prompt for Demo. It has the planted token once.
const DemoPrompt = "Most tokens keep every activation well inside what half precision can hold, " +
	"but the odd one does not, and one column is all it takes to turn an answer into noise."

// WithType returns s with matrices of type t, and its widths rounded up to
// whole blocks of it.
func (s Spec) WithType(t gguf.Type) Spec {
	s.Type = t
	block, _ := t.Block()
	if block > 0 {
		for _, width := range []*int{&s.Width, &s.FeedForward} {
			*width = (*width + int(block) - 1) / int(block) * int(block)
		}
	}
	return s
}

func (s Spec) validate() error {
	architecture, known := architectures[s.Architecture]
	switch {
	case !known:
		return fmt.Errorf("there is no architecture %q", s.Architecture)
	case encodings[s.Type].encode == nil:
		return fmt.Errorf("weights cannot be written as %s", s.Type)
	case min(s.Layers, s.Width, s.FeedForward, s.Heads, s.KVHeads, s.HeadSize, s.TrainedContext) < 1:
		return errors.New("layers, widths, heads and the trained context must be positive")
	case s.Heads%s.KVHeads != 0 || s.HeadSize%2 != 0:
		return errors.New("heads must be a multiple of KV heads, and their size even")
	case s.Vocabulary < MinVocabulary:
		return fmt.Errorf("the vocabulary needs at least %d tokens", MinVocabulary)
	case architecture.hasExperts != (s.Experts > 0):
		return fmt.Errorf("%s cannot have %d experts", s.Architecture, s.Experts)
	case architecture.headsFillWidth && s.allHeads() != s.Width:
		return fmt.Errorf("the heads of %s must add up to its width", s.Architecture)
	case !architecture.plantable && len(s.Plants) > 0:
		return fmt.Errorf("%s takes no plants", s.Architecture)
	case s.Experts > 0 && (s.ExpertsUsed < 1 || s.ExpertsUsed > s.Experts):
		return fmt.Errorf("a token cannot use %d of %d experts", s.ExpertsUsed, s.Experts)
	case s.usesControlChannels() && (s.Width <= controlChannels || 1+s.Experts+len(s.Plants) > controlChannels):
		return fmt.Errorf("experts and plants must number less than %d together, and the width more", controlChannels)
	case s.RandomBlocks && (s.Type != gguf.Q4_K || s.usesControlChannels() || s.Edit != nil):
		return errors.New("random blocks are Q4_K, without plants or edits")
	}
	for _, t := range s.layout().tensors {
		if _, err := t.Type.Size(t.Shape); err != nil {
			return fmt.Errorf("%s: %w", t.Name, err)
		}
	}
	return nil
}
