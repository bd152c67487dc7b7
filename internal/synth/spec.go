// Package synth makes models with random weights that stock llama.cpp runs:
// tiny ones for the demo and the tests, and full-size ones for the benchmark.
//
// Activations are ordinary, about 1 in size, except where a [Plant] asks for
// something else. Package oracle says what each of them must be.
package synth

import (
	"errors"
	"fmt"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/profile"
)

// An Architecture is a value of general.architecture.
type Architecture string

// The architectures that a Spec can have.
const (
	Llama    Architecture = "llama"
	Qwen3    Architecture = "qwen3"    // normalizes each head of Q and K, and rotates halves, not neighbours
	Qwen3MoE Architecture = "qwen3moe" // Qwen3 with experts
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
	Experts     int // Qwen3MoE only
	ExpertsUsed int // by each token

	Vocabulary     int // at least MinVocabulary
	TrainedContext int
	TiedHead       bool   // the head multiplies by token_embd
	ChatTemplate   string // none if empty
	Shards         int    // 0 and 1 both mean one file

	Plants []Plant
	// Edit, if set, may change each tensor's values before they are encoded,
	// for instance to put a NaN among them. It gets the tensor's full name.
	Edit func(name string, values []float32)
	// RandomBlocks draws Q4_K blocks as they are written, instead of quantizing
	// weights held in memory. It rules out experts, plants and edits.
	RandomBlocks bool
}

// ChatML is a chat template that llama_chat_apply_template knows by its markers.
const ChatML = "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}" +
	"{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"

// DemoPrompt is the prompt for Demo. It has the planted token once.
const DemoPrompt = "Most tokens keep every activation well inside what half precision can hold, " +
	"but the odd one does not, and one column is all it takes to turn an answer into noise."

// Dense returns a tiny Llama with F32 weights.
func Dense() Spec {
	return Spec{
		Name: "synthetic-dense", Seed: 1, Architecture: Llama, Type: gguf.F32,
		Layers: 3, Width: 128, FeedForward: 320, Heads: 4, KVHeads: 2, HeadSize: 64,
		Vocabulary: MinVocabulary, TrainedContext: 8192, ChatTemplate: ChatML,
	}
}

// MoE returns a tiny mixture of experts. A token's experts in a layer depend on
// that token alone, by a margin that no rounding closes.
func MoE() Spec {
	s := Dense()
	s.Name, s.Seed, s.Architecture = "synthetic-moe", 2, Qwen3MoE
	s.Layers, s.FeedForward, s.Experts, s.ExpertsUsed = 2, 96, 8, 2
	return s
}

// Ragged returns a tiny Llama whose widths are not multiples of 32, or even 8.
func Ragged() Spec {
	s := Dense()
	s.Name, s.Seed = "synthetic-ragged", 3
	s.Layers, s.Width, s.FeedForward = 2, 100, 203
	return s
}

// Demo returns the model of rangeprof demo. On DemoPrompt one input column
// overflows f16, and all the others fit both plain f16 and a prescale of 2^-6.
func Demo() Spec {
	s := Dense()
	s.Name, s.Seed, s.Architecture, s.Layers = "synthetic-demo", 4, Qwen3, 4
	s.Plants = []Plant{{Kind: profile.Input, Site: "blk.2.ffn_down", Token: " the", Magnitude: 9.1e4}}
	return s
}

// Bench06B returns a model with the shape of Qwen3-0.6B.
func Bench06B() Spec {
	return Spec{
		Name: "synthetic-0.6B", Seed: 5, Architecture: Qwen3, Type: gguf.Q4_K, RandomBlocks: true,
		Layers: 28, Width: 1024, FeedForward: 3072, Heads: 16, KVHeads: 8, HeadSize: 128,
		Vocabulary: 151936, TrainedContext: 40960, TiedHead: true, ChatTemplate: ChatML,
	}
}

// Bench4B returns a model with the shape of Qwen3-4B.
func Bench4B() Spec {
	s := Bench06B()
	s.Name, s.Layers, s.Width, s.FeedForward, s.Heads = "synthetic-4B", 36, 2560, 9728, 32
	return s
}

// WithType returns s with matrices of type t, and its widths rounded up to
// whole blocks of it.
func (s Spec) WithType(t gguf.Type) Spec {
	s.Type = t
	if block, _ := t.Block(); block > 0 {
		for _, width := range []*int{&s.Width, &s.FeedForward} {
			*width = (*width + int(block) - 1) / int(block) * int(block)
		}
	}
	return s
}

func (s Spec) validate() error {
	switch {
	case s.Architecture != Llama && s.Architecture != Qwen3 && s.Architecture != Qwen3MoE:
		return fmt.Errorf("there is no architecture %q", s.Architecture)
	case encodings[s.Type].encode == nil:
		return fmt.Errorf("weights cannot be written as %s", s.Type)
	case min(s.Layers, s.Width, s.FeedForward, s.Heads, s.KVHeads, s.HeadSize, s.TrainedContext) < 1:
		return errors.New("layers, widths, heads and the trained context must be positive")
	case s.Heads%s.KVHeads != 0 || s.HeadSize%2 != 0:
		return errors.New("heads must be a multiple of KV heads, and their size even")
	case s.Vocabulary < MinVocabulary:
		return fmt.Errorf("the vocabulary needs at least %d tokens", MinVocabulary)
	case (s.Architecture == Qwen3MoE) != (s.Experts > 0):
		return fmt.Errorf("%s, and no other architecture, needs experts", Qwen3MoE)
	case s.Experts > 0 && (s.ExpertsUsed < 1 || s.ExpertsUsed > s.Experts):
		return fmt.Errorf("a token cannot use %d of %d experts", s.ExpertsUsed, s.Experts)
	case s.steered() && (s.Width <= controlChannels || 1+s.Experts+len(s.Plants) > controlChannels):
		return fmt.Errorf("experts and plants must number less than %d together, and the width more", controlChannels)
	case s.RandomBlocks && (s.Type != gguf.Q4_K || s.steered() || s.Edit != nil):
		return errors.New("random blocks are Q4_K, without experts, plants or edits")
	}
	for _, t := range s.tensors() {
		if _, err := t.Type.Size(t.Shape); err != nil {
			return fmt.Errorf("%s: %w", t.Name, err)
		}
	}
	return nil
}
