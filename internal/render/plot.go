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

// A Point is one value of a plot. Zero lies below the scale, and +Inf on its upper edge.
type Point struct {
	Label  string
	Value  float64
	Marked bool
}

// Plot adds a plot, in a format that can draw one.
func (d *Document) Plot(p Plot) { d.addIf(d.draws && len(p.Points) > 0, p) }

// The height that a plot's line may take, in pixels of the drawing in page.tmpl. Zero has a line of its own below.
const plotTop, plotBottom, plotZero = 40, 250, 270

func (p Plot) html() (template.HTML, error) {
	type mark struct {
		X, Y         float64
		Label, Value string
		Marked       bool
	}
	low, high := p.powers()
	y := func(power float64) float64 {
		if math.IsInf(power, -1) {
			return plotZero
		}
		share := (min(high, power) - low) / (high - low)
		return math.Round(plotBottom - share*(plotBottom-plotTop))
	}
	ticks := []mark{{Y: plotZero, Label: "0"}}
	for power := high; power >= low; power -= math.Ceil((high - low) / 12) {
		ticks = append(ticks, mark{Y: y(power), Label: fmt.Sprint("1e", int(power))})
	}
	var points []mark
	for i, point := range p.Points {
		x := float64(100*i) / float64(max(1, len(p.Points)-1))
		points = append(points, mark{
			X: math.Round(100*x) / 100, Y: y(math.Log10(point.Value)),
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
