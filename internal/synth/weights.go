package synth

import (
	"bytes"
	"fmt"
	"hash/fnv"
	"io"
	"iter"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// A Weight is a tensor with its bytes as the file stores them.
type Weight struct {
	gguf.Tensor
	Data []byte
}

// Weights returns every tensor by its full name. They are all in memory at
// once, so this is for small models.
func (s Spec) Weights() (map[string]Weight, error) {
	data, err := s.source()
	if err != nil {
		return nil, err
	}
	weights := map[string]Weight{}
	for _, t := range s.tensors() {
		var stored bytes.Buffer
		if err := data(t, &stored); err != nil {
			return nil, err
		}
		weights[t.Name] = Weight{t, stored.Bytes()}
	}
	return weights, nil
}

// source returns a function that writes the bytes of any of the tensors.
func (s Spec) source() (func(gguf.Tensor, io.Writer) error, error) {
	if err := s.validate(); err != nil {
		return nil, fmt.Errorf("synthetic model %q: %w", s.Name, err)
	}
	if s.RandomBlocks {
		return s.writeRandomBlocks, nil
	}
	n := network{Spec: s, matrices: map[string]matrix{}}
	for _, t := range s.tensors() {
		n.matrices[t.Name] = s.draw(t)
	}
	if err := n.steer(); err != nil {
		return nil, fmt.Errorf("synthetic model %q: %w", s.Name, err)
	}
	return func(t gguf.Tensor, w io.Writer) error {
		values := n.matrices[t.Name].values
		if s.Edit != nil {
			s.Edit(t.Name, values)
		}
		_, err := w.Write(encode(t.Type, values))
		return err
	}, nil
}

// tensors lists the model's tensors as llama.cpp's loader wants them.
func (s Spec) tensors() []gguf.Tensor {
	var list []gguf.Tensor
	add := func(layer int, role string, t gguf.Type, shape ...int) {
		tensor := gguf.Tensor{Name: tensorName(layer, role), Type: t}
		for _, ne := range shape {
			tensor.Shape = append(tensor.Shape, int64(ne))
		}
		list = append(list, tensor)
	}
	add(noLayer, "token_embd", s.Type, s.Width, s.Vocabulary)
	for l := range s.Layers {
		add(l, "attn_norm", gguf.F32, s.Width)
		add(l, "attn_q", s.Type, s.Width, s.Heads*s.HeadSize)
		add(l, "attn_k", s.Type, s.Width, s.KVHeads*s.HeadSize)
		add(l, "attn_v", s.Type, s.Width, s.KVHeads*s.HeadSize)
		if s.Architecture != Llama {
			add(l, "attn_q_norm", gguf.F32, s.HeadSize)
			add(l, "attn_k_norm", gguf.F32, s.HeadSize)
		}
		add(l, "attn_output", s.Type, s.Heads*s.HeadSize, s.Width)
		add(l, "ffn_norm", gguf.F32, s.Width)
		if s.Experts > 0 {
			add(l, "ffn_gate_inp", gguf.F32, s.Width, s.Experts)
			add(l, "ffn_gate_exps", s.Type, s.Width, s.FeedForward, s.Experts)
			add(l, "ffn_up_exps", s.Type, s.Width, s.FeedForward, s.Experts)
			add(l, "ffn_down_exps", s.Type, s.FeedForward, s.Width, s.Experts)
		} else {
			add(l, "ffn_gate", s.Type, s.Width, s.FeedForward)
			add(l, "ffn_up", s.Type, s.Width, s.FeedForward)
			add(l, "ffn_down", s.Type, s.FeedForward, s.Width)
		}
	}
	add(noLayer, "output_norm", gguf.F32, s.Width)
	if !s.TiedHead {
		add(noLayer, "output", s.Type, s.Width, s.Vocabulary)
	}
	return list
}

const noLayer = -1

func tensorName(layer int, role string) string {
	if layer == noLayer {
		return role + ".weight"
	}
	return fmt.Sprintf("blk.%d.%s.weight", layer, role)
}

// random returns a stream of its own for each name, so that changing one part
// of a Spec leaves the other tensors as they were.
func (s Spec) random(name string) *rand.Rand {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return rand.New(rand.NewPCG(s.Seed, hash.Sum64()))
}

// draw returns random weights that keep activations near 1.
func (s Spec) draw(t gguf.Tensor) matrix {
	count := int64(1)
	for _, ne := range t.Shape {
		count *= ne
	}
	mean, deviation := 0.0, 1/math.Sqrt(float64(t.Shape[0]))
	if len(t.Shape) == 1 {
		mean, deviation = 1, 0.1
	} else if t.Name == tensorName(noLayer, "token_embd") {
		deviation = 1
	}
	m, random := matrix{make([]float32, count), int(t.Shape[0])}, s.random(t.Name)
	for i := range m.values {
		m.values[i] = float32(mean + deviation*random.NormFloat64())
	}
	return m
}

// A network is a model's weights before they are encoded.
type network struct {
	Spec
	matrices map[string]matrix
}

// at returns a tensor, with no rows if the model lacks it.
func (n network) at(layer int, role string) matrix { return n.matrices[tensorName(layer, role)] }

// experts returns a feed-forward matrix such as ffn_up for each expert. A dense
// model counts as one expert.
func (n network) experts(layer int, role string) []matrix {
	if n.Experts == 0 {
		return []matrix{n.at(layer, role)}
	}
	all := n.at(layer, role+"_exps")
	var each []matrix
	for values := range slices.Chunk(all.values, len(all.values)/n.Experts) {
		each = append(each, matrix{values, all.width})
	}
	return each
}

// A matrix has a row for each element of its result, and in each row a weight
// for each channel of its activation. A norm's weights are one row.
type matrix struct {
	values []float32
	width  int
}

func (m matrix) row(r int) []float32 { return m.values[r*m.width:][:m.width] }

func (m matrix) rows() iter.Seq[[]float32] { return slices.Chunk(m.values, max(m.width, 1)) }

// only makes row r read one channel and nothing else.
func (m matrix) only(r, channel int, weight float64) {
	clear(m.row(r))
	m.row(r)[channel] = float32(weight)
}

// scale multiplies what every row takes from one channel.
func (m matrix) scale(channel int, factor float64) {
	for row := range m.rows() {
		row[channel] *= float32(factor)
	}
}
