package rescale

import (
	"encoding/binary"
	"math"
)

// refused marks an entry of a scaler's table that is outside its number's Room. It is above any code there.
const refused = 1 << 16

// A scaler multiplies blocks of one type by one power of two.
type scaler struct {
	*layout
	exponent int
	table    [1 << 16]uint32 // the result for each code, unless the format is f32
}

func newScaler(l *layout, exponent int) *scaler {
	s := &scaler{layout: l, exponent: exponent}
	if l.format == f32 {
		return s
	}
	for code := range uint32(1) << (8 * l.format.bytes) {
		result, finite := l.format.scale(code, exponent)
		magnitude := code &^ l.format.sign
		tooSmall := !l.isPlain() && magnitude != 0 && -exponent > l.format.normalStepsDown(magnitude)
		if !finite || tooSmall {
			result = refused
		}
		s.table[code] = result
	}
	return s
}

// apply rescales whole blocks in place. If a number would not be finite, or a block's scale would go below
// its Room, it reports false and leaves them spoiled.
func (s *scaler) apply(blocks []byte) bool {
	if s.format == f32 {
		return s.multiplyFloats(blocks)
	}
	var all uint32
	if s.isPlain() && s.bytes == 2 {
		blocks, all = s.lookUpFours(blocks)
	}
	for ; len(blocks) > 0; blocks = blocks[s.bytes:] {
		for _, offset := range s.offsets {
			result := s.table[uint16(s.get(blocks[offset:]))]
			s.put(blocks[offset:], result)
			all |= result
		}
	}
	return all&refused == 0
}

// lookUpFours is the quick way for 16-bit floats, of which every byte changes. It returns the last few,
// which it has left, and the union of its results.
func (s *scaler) lookUpFours(data []byte) (rest []byte, all uint32) {
	for ; len(data) >= 8; data = data[8:] {
		codes := binary.LittleEndian.Uint64(data)
		a := s.table[uint16(codes)]
		b := s.table[uint16(codes>>16)]
		c := s.table[uint16(codes>>32)]
		d := s.table[uint16(codes>>48)]
		binary.LittleEndian.PutUint64(data, uint64(a|b<<16)|uint64(c|d<<16)<<32)
		all |= a | b | c | d
	}
	return data, all
}

func (s *scaler) multiplyFloats(data []byte) bool {
	factor := math.Ldexp(1, s.exponent)
	var largest uint32
	for ; len(data) >= 4; data = data[4:] {
		value := math.Float32frombits(binary.LittleEndian.Uint32(data))
		result := math.Float32bits(float32(float64(value) * factor))
		binary.LittleEndian.PutUint32(data, result)
		largest = max(largest, result&math.MaxInt32)
	}
	return largest <= f32.largest
}

// maxScalers keeps the tables of a scalers within 32 MiB. A real plan needs a few.
const maxScalers = 128

// scalers keeps each scaler that it has made, since a table takes as long as rescaling a megabyte.
type scalers map[scalerKey]*scaler

type scalerKey struct {
	name     string
	exponent int
}

func (all scalers) get(l *layout, exponent int) *scaler {
	key := scalerKey{l.name, exponent}
	if all[key] == nil {
		if len(all) == maxScalers {
			clear(all)
		}
		all[key] = newScaler(l, exponent)
	}
	return all[key]
}
