package synth

import (
	"fmt"
	"strings"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// AdapterScale is what the result of an adapter's two matmuls is multiplied
// by before it is added: its alpha over its rank.
const AdapterScale = 0.5

// Adapted returns Dense with a LoRA adapter.
func Adapted() Spec {
	s := Dense()
	s.Name = "synthetic-adapted"
	s.AdapterRank = 8
	return s
}

// WriteAdapter saves the model's LoRA adapter, whole or not at all.
func (s Spec) WriteAdapter(path string) error {
	if s.AdapterRank == 0 {
		return fmt.Errorf("synthetic model %q has no adapter: give it an AdapterRank", s.Name)
	}
	data, err := s.tensorWriter()
	if err != nil {
		return err
	}
	metadata := append(s.identity(),
		gguf.Entry{Key: "general.type", Value: "adapter"},
		gguf.Entry{Key: "adapter.type", Value: "lora"},
		gguf.Entry{Key: "adapter.lora.alpha", Value: AdapterScale * float32(s.AdapterRank)})
	return writeFile(path, anyGGUF, metadata, s.adapter(), data)
}

// adapter returns two factors for each matmul of attention and of a
// feed-forward without experts, and for the head.
func (s Spec) adapter() []tensor {
	l := layout{Spec: s}
	for _, t := range s.layout().tensors {
		adapted := strings.Contains(t.Name, ".attn_") || strings.Contains(t.Name, ".ffn_") || t.Name == "output.weight"
		if adapted && len(t.Shape) == 2 && s.AdapterRank > 0 {
			l.matmulWeight(t.Name+".lora_a", gguf.F32, int(t.Shape[0]), s.AdapterRank)
			l.matmulWeight(t.Name+".lora_b", gguf.F32, s.AdapterRank, int(t.Shape[1]))
		}
	}
	return l.tensors
}
