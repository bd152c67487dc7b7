package synth

import (
	"fmt"
	"math"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// An Architecture is a value of general.architecture.
type Architecture string

// The architectures that a Spec can have.
const (
	Llama    Architecture = "llama"
	Qwen3    Architecture = "qwen3"    // normalizes each head of Q and K, and rotates halves, not neighbours
	Qwen3MoE Architecture = "qwen3moe" // Qwen3 with experts
	Qwen2MoE Architecture = "qwen2moe" // has a shared expert too, and no norms on the heads
	Qwen2VL  Architecture = "qwen2vl"  // Llama with biases and M-RoPE
	Mamba    Architecture = "mamba"
	Qwen35   Architecture = "qwen35" // gated delta nets, with attention in every fourth layer
	BERT     Architecture = "bert"
	T5       Architecture = "t5"

	WavTokenizer Architecture = "wavtokenizer-dec"
	LlamaEmbed   Architecture = "llama-embed" // Llama with no cache and no head
)

var architectures = map[Architecture]struct {
	layOut         func(*layout)
	hasExperts     bool
	plantable      bool
	headsFillWidth bool // llama.cpp wants the heads to add up to the width
}{
	Llama:    {layOut: (*layout).llama, plantable: true},
	Qwen3:    {layOut: (*layout).qwen3, plantable: true},
	Qwen3MoE: {layOut: (*layout).qwen3MoE, plantable: true, hasExperts: true},
	Qwen2MoE: {layOut: (*layout).qwen2MoE, hasExperts: true, headsFillWidth: true},
	Qwen2VL:  {layOut: (*layout).qwen2VL, headsFillWidth: true},
	Mamba:    {layOut: (*layout).mamba},
	Qwen35:   {layOut: (*layout).qwen35},
	BERT:     {layOut: (*layout).bert, headsFillWidth: true},
	T5:       {layOut: (*layout).t5},

	WavTokenizer: {layOut: (*layout).wavTokenizer},
	LlamaEmbed:   {layOut: (*layout).llama},
}

// A layout is a model's tensors and settings, as llama.cpp's loader wants them.
type layout struct {
	Spec
	tensors  []tensor
	settings []gguf.Entry
}

// A tensor has the normal distribution that its weights are drawn from.
type tensor struct {
	gguf.Tensor
	mean, deviation float64
}

func (s Spec) layout() layout {
	l := layout{Spec: s}
	l.count("block_count", s.Layers)
	l.count("context_length", s.TrainedContext)
	l.count("embedding_length", s.Width)
	l.count("feed_forward_length", s.FeedForward)
	l.count("attention.head_count", s.Heads)
	l.count("attention.head_count_kv", s.KVHeads)
	l.count("attention.key_length", s.HeadSize)
	l.count("attention.value_length", s.HeadSize)
	l.set("attention.layer_norm_rms_epsilon", float32(NormEpsilon))
	if s.RandomBlocks && s.TiedHead {
		l.matrix("token_embd", s.Width, s.Vocabulary) // at full width, logits would be in the thousands
	} else {
		l.add("token_embd.weight", s.Type, 0, 1, s.Width, s.Vocabulary)
	}
	architectures[s.Architecture].layOut(&l)
	for _, name := range s.Scales {
		l.add(name, gguf.F32, 1, 0, 1)
	}
	return l
}

func (l *layout) set(key string, value any) {
	l.settings = append(l.settings, gguf.Entry{Key: string(l.Architecture) + "." + key, Value: value})
}

func (l *layout) count(key string, n int) { l.set(key, uint32(n)) }

func (l *layout) add(name string, t gguf.Type, mean, deviation float64, shape ...int) {
	added := tensor{gguf.Tensor{Name: name, Type: t}, mean, deviation}
	for _, ne := range shape {
		added.Shape = append(added.Shape, int64(ne))
	}
	l.tensors = append(l.tensors, added)
}

// matmulWeight adds weights that turn an activation of about 1 into such a result.
func (l *layout) matmulWeight(name string, t gguf.Type, shape ...int) {
	l.add(name, t, 0, 1/math.Sqrt(float64(shape[0])), shape...)
}

// matrix adds a matmul's weights in the model's type.
func (l *layout) matrix(site string, shape ...int) { l.matmulWeight(site+".weight", l.Type, shape...) }

// nearMean adds F32 weights that stay near a mean.
func (l *layout) nearMean(mean float64, name string, shape ...int) {
	l.add(name, gguf.F32, mean, 0.1, shape...)
}

func (l *layout) norm(site string, width int) { l.nearMean(1, site+".weight", width) }

func (l *layout) bias(site string, width int) { l.nearMean(0, site+".bias", width) }

// attention adds four matmuls, such as blk.0.attn_q for the site blk.0.attn.
// The architectures differ in the last one's name and in the rows of the first.
func (l *layout) attention(site, last string, queryRows int) {
	l.matrix(site+"_q", l.Width, queryRows)
	l.matrix(site+"_k", l.Width, l.KVHeads*l.HeadSize)
	l.matrix(site+"_v", l.Width, l.KVHeads*l.HeadSize)
	l.matrix(site+last, l.allHeads(), l.Width)
}

func (s Spec) allHeads() int { return s.Heads * s.HeadSize }

// gatedFeedForward adds ffn_gate, ffn_up and ffn_down, each with the suffix.
func (l *layout) gatedFeedForward(block, suffix string, experts ...int) {
	widening := append([]int{l.Width, l.FeedForward}, experts...)
	l.matrix(block+"ffn_gate"+suffix, widening...)
	l.matrix(block+"ffn_up"+suffix, widening...)
	l.matrix(block+"ffn_down"+suffix, append([]int{l.FeedForward, l.Width}, experts...)...)
}

// head adds the final norm, under the given name, and the matmul after it.
func (l *layout) head(norm string) {
	l.norm(norm, l.Width)
	if !l.TiedHead {
		l.matrix("output", l.Width, l.Vocabulary)
	}
}

// blocks returns how the names in each layer begin, such as blk.0. for the first.
func (s Spec) blocks() []string {
	names := make([]string, s.Layers)
	for i := range names {
		names[i] = blockName(i)
	}
	return names
}

func blockName(layer int) string { return fmt.Sprintf("blk.%d.", layer) }
