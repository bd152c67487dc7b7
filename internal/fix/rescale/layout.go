package rescale

import (
	"encoding/binary"
	"slices"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// scales says which numbers of a block its weights are proportional to. A plain float is its own scale.
type scales struct {
	format  format
	offsets []int // in bytes
	packing packing
}

// A packing is how a scale is stored at its offset.
type packing int

const (
	whole packing = iota
	// topNibbles has a quarter of the scale at the top of each of four 16-bit words.
	topNibbles
	// beforeFP4 is whole, but its format has no zero: code 0 is 2^-127, and is what blocks of zeros get.
	beforeFP4
)

// scalesOf is by ggml's name for the type, from ggml-common.h and the dequantizers of ggml-quants.c.
// Q8_1 and Q8_K are for activations, and the engine cannot read weights of them.
var scalesOf = map[string]scales{
	"f32": at(f32, 0), "f16": at(f16, 0), "bf16": at(bf16, 0), "f8_e4m3": at(e4m3, 0),

	"q1_0": at(f16, 0), "q2_0": at(f16, 0), "q4_0": at(f16, 0), "q5_0": at(f16, 0), "q8_0": at(f16, 0),
	"q4_1": at(f16, 0, 2), "q5_1": at(f16, 0, 2),

	"q2_K": at(f16, 80, 82), "q3_K": at(f16, 108), "q4_K": at(f16, 0, 2), "q5_K": at(f16, 0, 2), "q6_K": at(f16, 208),

	"iq1_s": at(f16, 0), "iq2_xxs": at(f16, 0), "iq2_xs": at(f16, 0), "iq2_s": at(f16, 0),
	"iq3_xxs": at(f16, 0), "iq3_s": at(f16, 0), "iq4_nl": at(f16, 0), "iq4_xs": at(f16, 0),
	"iq1_m": {f16, []int{48}, topNibbles},

	"tq1_0": at(f16, 52), "tq2_0": at(f16, 64),

	"mxfp4": {e8m0, []int{0}, beforeFP4}, "nvfp4": at(e4m3, 0, 1, 2, 3),
}

func at(f format, offsets ...int) scales { return scales{f, offsets, whole} }

// A layout is all that rescaling needs to know of a type.
type layout struct {
	scales
	name            string
	elements, bytes int // of a block
}

func layoutOf(t gguf.Type) (l *layout, known bool) {
	s, known := scalesOf[t.String()]
	elements, bytes := t.Block()
	return &layout{s, t.String(), int(elements), int(bytes)}, known
}

func (l *layout) isPlain() bool { return l.elements == 1 }

// get returns the code of the scale that p starts with.
func (l *layout) get(p []byte) uint32 {
	switch {
	case l.packing == topNibbles:
		return uint32(p[1]>>4) | uint32(p[3]>>4)<<4 | uint32(p[5]>>4)<<8 | uint32(p[7]>>4)<<12
	case l.packing == beforeFP4 && p[0] == 0 && slices.ContainsFunc(p[1:l.bytes], hasFP4Weight):
		return 0xff // not a zero, so it gets as little room as a NaN
	}
	return l.format.load(p)
}

// hasFP4Weight reports whether a pair of FP4 numbers has more than signs.
func hasFP4Weight(pair byte) bool { return pair&0x77 != 0 }

// put is the inverse of get, for codes of up to 16 bits.
func (l *layout) put(p []byte, code uint32) {
	switch {
	case l.packing == topNibbles:
		for i := range 4 {
			p[2*i+1] = p[2*i+1]&0x0f | byte(code>>(4*i))<<4
		}
	case l.format.bytes == 2:
		binary.LittleEndian.PutUint16(p, uint16(code))
	default:
		p[0] = byte(code)
	}
}
