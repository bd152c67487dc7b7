// Package rescale multiplies a GGUF's weights by powers of two, and writes the result as a new model.
// A quantized weight is multiplied through its block's scales, so no type or size changes.
//
//	format.go, layout.go    the floating-point formats, and where each type has its scales
//	span.go, room.go        a part of a tensor, and the exponents that it can take
//	scaler.go, prove.go     rescaling blocks, and checking that against the engine's dequantizer
//	write.go, draft.go      streaming the new files, and giving them their names
package rescale

import (
	"errors"
	"fmt"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// A Span is the elements [From, To) of a tensor, counted as they are stored. It is whole blocks.
type Span struct {
	Tensor   string
	From, To int64
}

// A Change multiplies a span by 2^Exponent.
type Change struct {
	Span
	Exponent int
}

// bufferSize is the most bytes that are read at a time. They stay in a core's cache while they are worked on.
const bufferSize = 256 << 10

var errUnknownType = errors.New("the layout of its blocks is unknown")

// A place is where a span is stored.
type place struct {
	*layout
	tensor   gguf.Tensor
	from, to int64 // in bytes from the tensor's start
}

func locate(m *gguf.Model, s Span) (place, error) {
	t, ok := m.Tensor(s.Tensor)
	if !ok {
		return place{}, fmt.Errorf("%s: it has no tensor %q", m.Files[0], s.Tensor)
	}
	l, known := layoutOf(t.Type)
	size, err := t.Type.Size(t.Shape)
	if !known || err != nil || size != t.Size { // a fork may have given the type's number to another
		return place{}, fmt.Errorf("%s: tensor %q is %s: %w", m.Files[t.Shard], t.Name, t.Type, errUnknownType)
	}
	elements, bytes := t.Type.Block()
	if s.From < 0 || s.From > s.To || s.To/elements > size/bytes || s.From%elements != 0 || s.To%elements != 0 {
		return place{}, fmt.Errorf("%s: elements %d to %d are not whole blocks of tensor %q",
			m.Files[t.Shard], s.From, s.To, t.Name)
	}
	return place{l, t, s.From / elements * bytes, s.To / elements * bytes}, nil
}

// step returns the bytes of as many whole blocks as a buffer takes.
func (l *layout) step() int64 { return int64(bufferSize / l.bytes * l.bytes) }
