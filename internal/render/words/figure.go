package words

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// shortest writes v with the least digits, from a start, at which what is shown is faithful.
func shortest(v float64, digits int, write func(float64, int) string, faithful func(shown float64) bool) string {
	const exactDigits = 17 // enough to tell any two float64 apart
	for ; ; digits++ {
		text := write(v, digits)
		shown, _ := strconv.ParseFloat(text, 64) // write gives nothing else
		if digits == exactDigits || faithful(shown) {
			return text
		}
	}
}

// UsualWindows returns those of plain f16 and of 2^-6, the prescale that patches most often propose.
func UsualWindows() []profile.Window {
	return []profile.Window{profile.Prescaled(0), profile.Prescaled(-6)}
}

// Magnitude is Figure for the window of plain f16.
func Magnitude(v float32) string { return Figure(v, []profile.Window{profile.Prescaled(0)}) }

// Figure writes a magnitude with three digits, or as many more as it takes to
// stay on its own side of every edge.
func Figure(v float32, windows []profile.Window) string {
	return shortest(float64(v), 3, Rounded, func(shown float64) bool {
		return !slices.ContainsFunc(windows, func(w profile.Window) bool { return w.Side(shown) != w.Side(float64(v)) })
	})
}

// Ratio writes a factor with enough digits to differ from 1, and to stay on its side of the limit.
func Ratio(v, limit float64) string {
	if math.IsInf(v, 0) {
		return "inf"
	}
	faithful := func(shown float64) bool { return (shown > 1) == (v > 1) && (shown > limit) == (v > limit) }
	return shortest(v, 3, Rounded, faithful) + "x"
}

// Rounded writes v with at least the given significant digits. It uses an
// exponent only where that is shorter to read.
func Rounded(v float64, digits int) string {
	text, exponent := scientific(v, digits)
	if exponent < -3 || exponent > 5 {
		return text
	}
	return strconv.FormatFloat(v, 'f', max(0, digits-1-exponent), 64)
}

// Outward rounds a positive bound one way only, so that it stays true.
func Outward(v float64, digits int, round func(float64) float64) string {
	step := math.Pow(10, math.Floor(math.Log10(v))-float64(digits-1))
	return Rounded(round(v/step)*step, digits)
}

// Scientific writes v as 6.1e-5. With 0 digits it takes as many as v needs.
func Scientific(v float64, digits int) string {
	text, _ := scientific(v, digits)
	return text
}

func scientific(v float64, digits int) (text string, exponent int) {
	mantissa, power, _ := strings.Cut(strconv.FormatFloat(v, 'e', digits-1, 64), "e")
	exponent, _ = strconv.Atoi(power) // FormatFloat wrote it
	return fmt.Sprintf("%se%d", mantissa, exponent), exponent
}

// Exact writes v with as many digits as it needs.
func Exact(v float64) string {
	if text, exponent := scientific(v, 0); exponent < -3 || exponent > 8 {
		return text
	}
	return strconv.FormatFloat(v, 'f', -1, 64)
}

// Times writes a ratio as 1.5x.
func Times(ratio float64) string { return Rounded(ratio, 2) + "x" }

// NMSE writes an NMSE with two digits, or as many as keep it on its side of the limit.
func NMSE(nmse, limit float64) string {
	if nmse == 0 || !(nmse <= math.MaxFloat64) {
		return fmt.Sprint(nmse)
	}
	return shortest(nmse, 2, Scientific, func(shown float64) bool { return (shown <= limit) == (nmse <= limit) })
}
