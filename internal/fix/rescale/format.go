package rescale

import (
	"encoding/binary"
	"math"
	"math/bits"
)

// A format is a binary floating-point type. Its numbers are handled as their stored bits, or codes.
// A magnitude is a code without its sign, and magnitudes are ordered as their numbers are.
type format struct {
	bytes    int
	mantissa uint8  // in bits
	sign     uint32 // the bit, or 0
	largest  uint32 // the magnitude of the largest finite number
}

var (
	f32  = format{4, 23, 1 << 31, 0x7f7fffff}
	f16  = format{2, 10, 1 << 15, 0x7bff}
	bf16 = format{2, 7, 1 << 15, 0x7f7f}
	e4m3 = format{1, 3, 1 << 7, 0x7e}
	e8m0 = format{1, 0, 0, 252} // above that, MXFP4's largest weight overflows f32
)

// load returns the code that p starts with.
func (f format) load(p []byte) uint32 {
	switch f.bytes {
	case 2:
		return uint32(binary.LittleEndian.Uint16(p))
	case 4:
		return binary.LittleEndian.Uint32(p)
	}
	return uint32(p[0])
}

// split returns a magnitude as significand·2^shift, in units of the smallest subnormal number.
func (f format) split(magnitude uint32) (significand uint32, shift int) {
	shift = max(int(magnitude>>f.mantissa), 1) - 1
	return magnitude - uint32(shift)<<f.mantissa, shift
}

// scale returns code·2^exponent, rounded to nearest even. It reports false if that or code is not finite.
func (f format) scale(code uint32, exponent int) (uint32, bool) {
	magnitude := code &^ f.sign
	if magnitude == 0 || magnitude > f.largest {
		return code, magnitude == 0
	}
	significand, shift := f.split(magnitude)
	leadingZeros := int(f.mantissa) + 1 - bits.Len32(significand)
	significand <<= leadingZeros
	shift += exponent - leadingZeros
	if shift < 0 {
		return code&f.sign | uint32(math.RoundToEven(math.Ldexp(float64(significand), shift))), true
	}
	scaled := int64(shift)<<f.mantissa + int64(significand)
	return code&f.sign | uint32(scaled), scaled <= int64(f.largest)
}

// stepsUp returns how often a magnitude that is finite and not 0 can be doubled.
func (f format) stepsUp(magnitude uint32) int {
	for steps := 0; ; steps++ {
		_, finite := f.scale(magnitude, steps+1)
		if !finite {
			return steps
		}
	}
}

// normalStepsDown returns how often a magnitude can be halved and be a normal number.
func (f format) normalStepsDown(magnitude uint32) int {
	_, shift := f.split(magnitude)
	return shift
}
