package render

import (
	"fmt"
	"html/template"
	"math"
)

// A Plot is a line through values that span many powers of ten.
type Plot struct {
	Title  string
	Points []Point
}

// A Point is one value of a plot. Zero lies on the lower edge, and +Inf on the upper.
type Point struct {
	Label  string
	Value  float64
	Marked bool
}

// Plot adds a plot, in a format that can draw one.
func (d *Document) Plot(p Plot) { d.addIf(d.draws && len(p.Points) > 0, p) }

// The area that a plot's line may take, in the units of its viewBox in page.tmpl.
const plotLeft, plotRight, plotTop, plotBottom = 50, 790, 30, 270

func (p Plot) html() (template.HTML, error) {
	type mark struct {
		X, Y         float64
		Label, Value string
		Marked       bool
	}
	low, high := p.powers()
	y := func(power float64) float64 {
		share := (min(high, max(low, power)) - low) / (high - low)
		return math.Round(plotBottom - share*(plotBottom-plotTop))
	}
	var ticks, points []mark
	for power := high; power >= low; power -= math.Ceil((high - low) / 12) {
		ticks = append(ticks, mark{Y: y(power), Label: fmt.Sprint("1e", int(power))})
	}
	for i, point := range p.Points {
		x := plotLeft + float64(i*(plotRight-plotLeft))/float64(max(1, len(p.Points)-1))
		points = append(points, mark{
			X: math.Round(10*x) / 10, Y: y(math.Log10(point.Value)),
			Label: point.Label, Value: fmt.Sprintf("%.2g", point.Value), Marked: point.Marked,
		})
	}
	return execute("plot", map[string]any{
		"Title": p.Title, "Ticks": ticks, "Points": points, "First": points[0], "Last": points[len(points)-1],
	})
}

// powers returns the powers of ten that the values lie between, which take in 0.1 and 1.
func (p Plot) powers() (low, high float64) {
	low = -1
	for _, point := range p.Points {
		if power := math.Log10(point.Value); !math.IsInf(power, 0) {
			low = min(low, math.Floor(power))
			high = max(high, math.Ceil(power))
		}
	}
	return low, high
}
