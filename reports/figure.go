package reports

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// exactDigits are enough to tell any two float64 apart.
const exactDigits = 17

// figure writes a magnitude with three digits, or as many more as it takes to
// stay on its own side of every edge.
func figure(v float32, windows []profile.Window) string {
	for digits := 3; ; digits++ {
		text := rounded(float64(v), digits)
		shown, _ := strconv.ParseFloat(text, 64) // rounded writes nothing else
		crosses := func(w profile.Window) bool { return w.Side(shown) != w.Side(float64(v)) }
		if digits == exactDigits || !slices.ContainsFunc(windows, crosses) {
			return text
		}
	}
}

// rounded writes v with at least the given significant digits. It uses an
// exponent only where that is shorter to read.
func rounded(v float64, digits int) string {
	text, exponent := scientific(v, digits)
	if exponent < -3 || exponent > 5 {
		return text
	}
	return strconv.FormatFloat(v, 'f', max(0, digits-1-exponent), 64)
}

// outward rounds a positive bound one way only, so that it stays true.
func outward(v float64, digits int, round func(float64) float64) string {
	step := math.Pow(10, math.Floor(math.Log10(v))-float64(digits-1))
	return rounded(round(v/step)*step, digits)
}

// scientific writes v as 6.1e-5. With 0 digits it takes as many as v needs.
func scientific(v float64, digits int) (text string, exponent int) {
	mantissa, power, _ := strings.Cut(strconv.FormatFloat(v, 'e', digits-1, 64), "e")
	exponent, _ = strconv.Atoi(power) // FormatFloat wrote it
	return fmt.Sprintf("%se%d", mantissa, exponent), exponent
}

func exact(v float64) string {
	if text, exponent := scientific(v, 0); exponent < -3 || exponent > 8 {
		return text
	}
	return strconv.FormatFloat(v, 'f', -1, 64)
}

// edges writes a window as [LOW, HIGH]. An edge is exact if the user stated
// it, or if a column is so close that a rounded one could seem to contradict it.
func edges(j profile.Judgement) string {
	const tooClose = 0.05 // two digits are off by no more than this part
	write := func(edge float64, short string) string {
		if j.Window.Prescale == 0 || slices.ContainsFunc(j.Extremes, func(c *profile.Column) bool {
			return c != nil && !c.Bound && math.Abs(float64(c.MaxAbs)/edge-1) < tooClose
		}) {
			return exact(edge)
		}
		return short
	}
	low, _ := scientific(j.Window.Low, 2)
	return fmt.Sprintf("[%s, %s]", write(j.Window.Low, low), write(j.Window.High, rounded(j.Window.High, 3)))
}

func times(ratio float64) string { return rounded(ratio, 2) + "x" }

// count writes "1 column" or "2 columns".
func count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
