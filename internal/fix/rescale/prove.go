//go:build cgo

package rescale

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
)

const (
	randomBlocks    = 256
	blocksPerTensor = 8
)

// trialExponents are each tried on the blocks that have room for them.
var trialExponents = []int{-4, -1, 1, 4}

// Prove rescales blocks of a type, and compares them bit for bit with what the dequantizer of the loaded engine
// makes of the originals. It takes some blocks from each of the model's tensors of that type, and random ones,
// which use every field. An error means that weights of the type must stay as they are.
func Prove(m *gguf.Model, t gguf.Type) error {
	l, known := layoutOf(t)
	if !known {
		return fmt.Errorf("weights of %s cannot be rescaled: %w", t, errUnknownType)
	}
	blocks, err := sample(m, t)
	if err == nil {
		err = l.prove(ggml.Type(t), blocks)
	}
	if err != nil {
		return fmt.Errorf("weights of %s cannot be rescaled: %w", t, err)
	}
	return nil
}

// sample returns the blocks in the middle of each tensor of a type.
func sample(m *gguf.Model, t gguf.Type) (blocks []byte, err error) {
	for _, tensor := range m.Tensors {
		if tensor.Type != t {
			continue
		}
		p, err := locate(m, Span{Tensor: tensor.Name})
		if err != nil {
			return nil, err
		}
		size := int64(p.bytes)
		count := tensor.Size / size
		taken := min(count, blocksPerTensor)
		data := make([]byte, taken*size)
		if err := m.ReadTensorAt(tensor.Name, data, (count-taken)/2*size); err != nil {
			return nil, err
		}
		blocks = append(blocks, data...)
	}
	return blocks, nil
}

func (l *layout) prove(engine ggml.Type, blocks []byte) error {
	if !engine.Is(l.name) {
		return errors.New("the engine does not know the type by that name")
	}
	if engine.BlockLen() != l.elements || engine.Bytes(l.elements) != l.bytes {
		return fmt.Errorf("the engine has blocks of %d weights in %d bytes, not of %d in %d",
			engine.BlockLen(), engine.Bytes(engine.BlockLen()), l.elements, l.bytes)
	}
	random := make([]byte, randomBlocks*l.bytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random) // it cannot fail
	blocks = slices.Concat(blocks, random)
	for _, exponent := range trialExponents {
		s := newScaler(l, exponent)
		compared := 0
		for block := range slices.Chunk(blocks, l.bytes) {
			room := l.roomOfBlock(block)
			if exponent < room.ExactLeast || exponent > room.ExactMost {
				continue
			}
			if !s.agrees(engine, block) {
				return fmt.Errorf("the engine does not read a block that was multiplied by 2^%d as that multiple",
					exponent)
			}
			compared++
		}
		if compared == 0 {
			return fmt.Errorf("no block has room to try 2^%d", exponent)
		}
	}
	return nil
}

func (l *layout) roomOfBlock(block []byte) Room {
	e := newExtremes(l)
	e.add(block)
	e.endRow()
	return e.room()
}

func (s *scaler) agrees(engine ggml.Type, block []byte) bool {
	scaled := slices.Clone(block)
	if !s.apply(scaled) {
		return false
	}
	before := make([]float32, s.elements)
	after := make([]float32, s.elements)
	engine.Decode(before, block)
	engine.Decode(after, scaled)
	return slices.EqualFunc(before, after, func(before, after float32) bool {
		want := math.Ldexp(float64(before), s.exponent)
		return !math.IsNaN(want) && math.Float64bits(want) == math.Float64bits(float64(after))
	})
}
