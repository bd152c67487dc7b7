package synth

import (
	"bytes"
	"fmt"
	"hash/fnv"
	"io"
	"iter"
	"math/rand/v2"
	"slices"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// A Weight is a tensor with its bytes as the file stores them.
type Weight struct {
	gguf.Tensor
	Data []byte
}

// Weights returns every tensor, an adapter's and a projector's too, by its full name. They are all
// in memory at once, so this is for small models.
func (s Spec) Weights() (map[string]Weight, error) {
	data, err := s.tensorWriter()
	if err != nil {
		return nil, err
	}
	weights := map[string]Weight{}
	for _, t := range s.allTensors() {
		var stored bytes.Buffer
		if err := data(t, &stored); err != nil {
			return nil, err
		}
		weights[t.Name] = Weight{t.Tensor, stored.Bytes()}
	}
	return weights, nil
}

func (s Spec) allTensors() []tensor {
	return slices.Concat(s.layout().tensors, s.adapter(), s.projector())
}

// tensorWriter returns a function that writes the bytes of any of the tensors.
func (s Spec) tensorWriter() (func(tensor, io.Writer) error, error) {
	if err := s.validate(); err != nil {
		return nil, fmt.Errorf("synthetic model %q: %w", s.Name, err)
	}
	if s.RandomBlocks {
		return s.writeRandomBlocks, nil
	}
	n := network{Spec: s, matrices: map[string]matrix{}}
	for _, t := range s.allTensors() {
		n.matrices[t.Name] = s.randomValues(t)
	}
	if err := n.applyControls(); err != nil {
		return nil, fmt.Errorf("synthetic model %q: %w", s.Name, err)
	}
	return func(t tensor, w io.Writer) error {
		values := n.matrices[t.Name].values
		if s.Edit != nil {
			s.Edit(t.Name, values)
		}
		_, err := w.Write(encode(t.Type, values))
		return err
	}, nil
}

const noLayer = -1

// random returns a stream of its own for each name, so that changing one part
// of a Spec leaves the other tensors as they were.
func (s Spec) random(name string) *rand.Rand {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return rand.New(rand.NewPCG(s.Seed, hash.Sum64()))
}

func (s Spec) randomValues(t tensor) matrix {
	m := matrix{make([]float32, t.Elements()), int(t.Shape[0])}
	random := s.random(t.Name)
	for i := range m.values {
		m.values[i] = float32(t.mean + t.deviation*random.NormFloat64())
	}
	return m
}

// A network is a model's weights before they are encoded.
type network struct {
	Spec
	matrices map[string]matrix
}

// weight returns a tensor, with no rows if the model lacks it.
func (n network) weight(layer int, role string) matrix {
	if layer != noLayer {
		role = blockName(layer) + role
	}
	return n.matrices[role+".weight"]
}

// experts returns a feed-forward matrix such as ffn_up for each expert. A model
// without experts counts as one expert.
func (n network) experts(layer int, role string) []matrix {
	if n.Experts == 0 {
		return []matrix{n.weight(layer, role)}
	}
	all := n.weight(layer, role+"_exps")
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

// setOnly makes row r read one channel and nothing else.
func (m matrix) setOnly(r, channel int, weight float64) {
	clear(m.row(r))
	m.row(r)[channel] = float32(weight)
}

// scaleChannel multiplies what every row takes from one channel.
func (m matrix) scaleChannel(channel int, factor float64) {
	for row := range m.rows() {
		row[channel] *= float32(factor)
	}
}
