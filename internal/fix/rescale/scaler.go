package rescale

import "encoding/binary"

// refused marks an entry of a scaler's table that is outside its number's Room. It is above any code there.
const refused = 1 << 16

// A scaler multiplies blocks of one type by one power of two.
type scaler struct {
	*layout
	exponent int
	table    *[1 << 16]uint32 // the result for each code, or nil
}

// withTable returns a scaler that does the same several times as fast, unless its numbers have too many codes.
// Making it costs as much as rescaling each code once.
func (s scaler) withTable() scaler {
	if s.format.bytes > 2 {
		return s
	}
	table := new([1 << 16]uint32)
	for code := range uint32(1) << (8 * s.format.bytes) {
		result, ok := s.result(code)
		if !ok {
			result = refused
		}
		table[code] = result
	}
	s.table = table
	return s
}

// result returns a number's new code. It reports false if that is not finite, or is a block's scale below its Room.
func (s *scaler) result(code uint32) (uint32, bool) {
	if s.table != nil {
		result := s.table[uint16(code)]
		return result, result != refused
	}
	magnitude := code &^ s.format.sign
	if !s.isPlain() && magnitude != 0 && -s.exponent > s.format.normalStepsDown(magnitude) {
		return 0, false
	}
	return s.format.scale(code, s.exponent)
}

// apply rescales whole blocks in place. If a number has no result, it reports false and leaves them spoiled.
func (s scaler) apply(blocks []byte) bool {
	if s.isPlain() && s.table != nil {
		return s.lookUpFloats(blocks)
	}
	for ; len(blocks) > 0; blocks = blocks[s.bytes:] {
		for _, offset := range s.offsets {
			result, ok := s.result(s.get(blocks[offset:]))
			if !ok {
				return false
			}
			s.put(blocks[offset:], result)
		}
	}
	return true
}

// lookUpFloats is where the time goes for F16, of which every byte changes.
func (s scaler) lookUpFloats(data []byte) bool {
	table := s.table
	var all uint32
	if s.bytes == 1 {
		for i, code := range data {
			all |= table[code]
			data[i] = byte(table[code])
		}
		return all&refused == 0
	}
	for i := 0; i+1 < len(data); i += 2 {
		result := table[binary.LittleEndian.Uint16(data[i:i+2])]
		all |= result
		binary.LittleEndian.PutUint16(data[i:i+2], uint16(result))
	}
	return all&refused == 0
}
