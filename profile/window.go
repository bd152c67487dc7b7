package profile

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

const (
	f16Low  = 0x1p-14 // the smallest normal f16
	f16High = 65504   // the largest finite one

	// f16Steps is how many of f16's subnormal steps make f16Low.
	f16Steps = 1 << 10
	// maxExponent keeps a prescale, and its inverse, a normal f32.
	maxExponent = 126
)

// A Window is the magnitudes that a narrowed column can hold. Its edges are
// inside it.
type Window struct {
	Prescale  float64 // 0 for a window that was stated by its edges
	Low, High float64
}

// Prescaled returns the window of f16 for values that are first multiplied by
// 2^exponent. Prescaled(0) is plain f16.
func Prescaled(exponent int) Window {
	return Window{Prescale: math.Ldexp(1, exponent), Low: math.Ldexp(f16Low, -exponent), High: math.Ldexp(f16High, -exponent)}
}

// Name returns "f16", a prescale such as "2^-6", or "window".
func (w Window) Name() string {
	switch w.Prescale {
	case 0:
		return "window"
	case 1:
		return "f16"
	}
	return fmt.Sprintf("2^%d", math.Ilogb(w.Prescale))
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

// NMSE predicts the error that narrowing gives a column below the window.
// There f16 has even steps, so rounding adds noise of variance step²/12. It is
// at most 1, which is a column rounded to zeros.
func (w Window) NMSE(rms float32) float64 {
	ratio := w.Low / f16Steps / float64(rms)
	if nmse := ratio * ratio / 12; nmse < 1 {
		return nmse
	}
	return 1
}

// ParsePrescale reads a power of two, written as 2^-6, 1/64 or 0.015625.
func ParsePrescale(text string) (Window, error) {
	v, ok := parseMagnitude(text)
	if fraction, _ := math.Frexp(v); !ok || fraction != 0.5 {
		return Window{}, errors.New("a prescale must be a power of two, written as 2^-6, 1/64 or 0.015625")
	}
	exponent := math.Ilogb(v)
	if exponent < -maxExponent || exponent > maxExponent {
		return Window{}, fmt.Errorf("a prescale must be from 2^-%d to 2^%[1]d", maxExponent)
	}
	return Prescaled(exponent), nil
}

// ParseWindow reads LOW,HIGH. Each may be written in the ways of a prescale.
func ParseWindow(text string) (Window, error) {
	lowText, highText, _ := strings.Cut(text, ",")
	low, lowOK := parseMagnitude(lowText)
	high, highOK := parseMagnitude(highText)
	switch {
	case !lowOK || !highOK:
		return Window{}, errors.New("a window must be two finite magnitudes, LOW,HIGH, such as 2^-14,65504")
	case low >= high:
		return Window{}, errors.New("a window's LOW must be less than its HIGH")
	}
	return Window{Low: low, High: high}, nil
}

// parseMagnitude reads 2^N, A/B or a decimal that is finite and not negative.
func parseMagnitude(text string) (float64, bool) {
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
