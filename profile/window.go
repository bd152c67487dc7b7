package profile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

const (
	// F16Max is the largest finite f16.
	F16Max = 65504
	// F16Min is the smallest normal f16. Values below it round to a few bits or to
	// zero, and some GPUs flush them all.
	F16Min = 0x1p-14
	// Q8Max is the largest value of a block whose f16 scale is its maximum over 127.
	Q8Max = 127 * F16Max

	// MaxExponent bounds a prescale's exponent on either side of 0. It keeps
	// the prescale, and its inverse, a normal f32.
	MaxExponent = 126
)

// A Window is the magnitudes that a narrowed column can hold. Its edges are
// inside it.
type Window struct {
	Prescale  float64 // 0 for a window that was stated by its edges
	Low, High float64
	DType     string // what is narrowed to; empty for f16
}

// A dtype is what a column can be narrowed to.
type dtype struct {
	low, high float64 // the smallest normal magnitude, and the largest
	fraction  int     // bits of the significand after the point
}

// Q8_0 keeps each block's maximum, over 127, as an f16. ggml saturates f8_e4m3 at 448.
var dtypes = map[string]dtype{
	"f16":     {F16Min, F16Max, 10},
	"bf16":    {0x1p-126, 0x1.fep127, 7},
	"q8_0":    {127 * F16Min, Q8Max, 10},
	"f8_e4m3": {0x1p-6, 448, 3},
}

// DTypes lists what a window can be the window of.
func DTypes() []string { return slices.Sorted(maps.Keys(dtypes)) }

// Prescaled returns the window of f16 for values that are first multiplied by
// 2^exponent. Prescaled(0) is plain f16.
func Prescaled(exponent int) Window { return WindowOf("", exponent) }

// WindowOf is Prescaled for one of the [DTypes]. The empty name is f16.
func WindowOf(dtype string, exponent int) Window {
	edges := dtypes[cmp.Or(dtype, "f16")]
	if dtype == "f16" {
		dtype = ""
	}
	return Window{
		Prescale: math.Ldexp(1, exponent), DType: dtype,
		Low: math.Ldexp(edges.low, -exponent), High: math.Ldexp(edges.high, -exponent),
	}
}

// Name returns a type such as "f16", a prescale such as "2^-6", both, or "window".
func (w Window) Name() string {
	switch w.Prescale {
	case 0:
		return "window"
	case 1:
		return cmp.Or(w.DType, "f16")
	}
	return strings.TrimSpace(fmt.Sprintf("%s 2^%d", w.DType, math.Ilogb(w.Prescale)))
}

// Side returns -1 for a magnitude below the window, +1 above it, and 0 inside.
// NaN is above.
func (w Window) Side(v float64) int {
	switch {
	case v < w.Low:
		return -1
	case v <= w.High:
		return 0
	}
	return +1
}

// NMSE predicts the error that narrowing gives a column that is not above the
// window, from 4.3e-8 in f16 to 1, which is a column rounded to zeros.
//
// Below its smallest normal value a float has even steps. Rounding elements with a
// Laplace distribution to those costs exactly 1 - t/sinh(t). That is the usual
// (step²/12) / rms² while they are larger than the step, and it fits real
// activations also where most of them round to zero.
func (w Window) NMSE(rms float32) float64 {
	step := math.Ldexp(1, -cmp.Or(dtypes[w.DType], dtypes["f16"]).fraction) // between 1 and 2
	// floor is the cost of the significand, with magnitudes spread evenly on a log scale.
	floor := step * step / 12 * 3 / (8 * math.Ln2)
	t := w.Low * step / (math.Sqrt2 * float64(rms))
	switch nmse := floor + 1 - t/math.Sinh(t); {
	case t == 0:
		return floor
	case nmse < 1:
		return nmse
	}
	return 1 // also for a NaN
}

// ColumnNMSE is NMSE for a column.
func (w Window) ColumnNMSE(c *Column) float64 { return w.NMSE(w.errorScale(c.MaxAbs, c.RMS)) }

// errorScale returns what NMSE takes for a column. In Q8_0 it is the scale that
// rounds, and that follows the maximum.
func (w Window) errorScale(maxAbs, rms float32) float32 {
	if w.DType == "q8_0" {
		return maxAbs
	}
	return rms
}

// ParsePrescale reads a power of two, written as 2^-6, 1/64 or 0.015625.
func ParsePrescale(text string) (Window, error) {
	v, ok := ParseMagnitude(text)
	if !ok {
		v = 0
	}
	exponent, err := PrescaleExponent(v)
	if err != nil {
		return Window{}, err
	}
	return Prescaled(exponent), nil
}

// PrescaleExponent returns the exponent of a prescale, which must be a power of two.
func PrescaleExponent(v float64) (int, error) {
	if fraction, _ := math.Frexp(v); fraction != 0.5 {
		return 0, errors.New("a prescale must be a power of two, written as 2^-6, 1/64 or 0.015625")
	}
	exponent := math.Ilogb(v)
	if exponent < -MaxExponent || exponent > MaxExponent {
		return 0, fmt.Errorf("a prescale must be from 2^-%d to 2^%[1]d", MaxExponent)
	}
	return exponent, nil
}

// ParseWindow reads LOW,HIGH. Each may be written in the ways of a prescale.
func ParseWindow(text string) (Window, error) {
	lowText, highText, _ := strings.Cut(text, ",")
	low, lowOK := ParseMagnitude(lowText)
	high, highOK := ParseMagnitude(highText)
	switch {
	case !lowOK || !highOK:
		return Window{}, errors.New("a window must be two finite magnitudes, LOW,HIGH, such as 2^-14,65504")
	case low >= high:
		return Window{}, errors.New("a window's LOW must be less than its HIGH")
	}
	return Window{Low: low, High: high}, nil
}

// ParseMagnitude reads 2^N, A/B or a decimal that is finite and not negative.
func ParseMagnitude(text string) (float64, bool) {
	text = strings.TrimSpace(text)
	if power, ok := strings.CutPrefix(text, "2^"); ok {
		exponent, err := strconv.ParseInt(power, 10, 10) // 10 bits stay within a float64's exponent
		return math.Ldexp(1, int(exponent)), err == nil
	}
	if top, bottom, ok := strings.Cut(text, "/"); ok {
		a, aOK := parseDecimal(top)
		b, bOK := parseDecimal(bottom)
		return a / b, aOK && bOK && a/b <= math.MaxFloat64
	}
	return parseDecimal(text)
}

func parseDecimal(text string) (float64, bool) {
	v, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	return math.Abs(v), err == nil && v >= 0 && v <= math.MaxFloat64
}
