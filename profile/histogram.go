package profile

import "math"

// A Histogram counts magnitudes other than zero. Each power of two has three
// bins, cut where the significand is √2 and where it passes that of 65504. So
// the count outside the window of any prescale is exact.
type Histogram [octaves * binsPerOctave]int64

const (
	lowestOctave  = -149 // of float32's smallest subnormal
	octaves       = 127 - lowestOctave + 1
	binsPerOctave = 3
)

func binOf(v float64) int {
	const (
		fraction = 1<<52 - 1
		rootTwo  = 0x6A09E667F3BCD // the fraction of √2
		f16Full  = 0x3FF << 42     // that of 65504
	)
	bits := math.Float64bits(v) // in which no float32 is subnormal
	octave := int(bits>>52&0x7FF) - 1023 - lowestOctave
	// A difference's sign bit spares the loop two branches that it cannot predict.
	return octave*binsPerOctave + int((rootTwo-bits&fraction)>>63+(f16Full-bits&fraction)>>63)
}

func (h *Histogram) add(values []float32) {
	for _, v := range values {
		if bin := binOf(float64(v)); uint(bin) < uint(len(h)) { // which zero is not
			h[bin]++
		}
	}
}

// Outside counts the magnitudes below and above the window of Prescaled(exponent).
func (h *Histogram) Outside(exponent int) (below, above int64) {
	w := Prescaled(exponent)
	low := binOf(w.Low)
	high := binOf(w.High)
	for bin, n := range h {
		if bin < low {
			below += n
		} else if bin > high {
			above += n
		}
	}
	return below, above
}

// HalfOctaves yields each n for which there are magnitudes from 2^(n/2) up to
// 2^((n+1)/2), with their count.
func (h *Histogram) HalfOctaves(yield func(n int, count int64) bool) {
	for octave := range octaves {
		bins := h[octave*binsPerOctave:]
		for half, count := range [...]int64{bins[0], bins[1] + bins[2]} {
			if count > 0 && !yield(2*(octave+lowestOctave)+half, count) {
				return
			}
		}
	}
}
