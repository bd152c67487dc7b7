package reports

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// The layout of a plot, in pixels. The layers are laid out at this width and then placed by
// percentages, so that a page can stretch them to its own.
const (
	plotWidth, plotHeight = 960, 390
	plotLeft, plotTop     = 72, 26
	plotBottom            = 326
	legendHeight          = 34
	edgeLabels            = 104 // the width of the windows' labels
	kindSlot              = 19  // the width of each kind besides input
	namedSlot             = 84  // the least width of a bar that has a name for a label
	widestBar             = 30
	labelGap              = 13 // the least distance between two lines of text
	tickGap               = 26 // and between two layers' numbers
	phonePlotWidth        = 290
)

// An axis is a logarithmic scale between two powers of ten.
type axis struct{ Least, Most float64 }

// axis covers every run's inputs and peaks, and the windows unless those are far off.
func (s *Summary) axis() axis {
	const farOff = 1e12
	low := math.Inf(1)
	high := 0.0
	cover := func(v float64) {
		low = min(low, v)
		high = max(high, v)
	}
	for _, w := range s.windows {
		for _, edge := range []float64{w.Low, w.High} {
			if edge > 1/farOff && edge < farOff {
				cover(edge)
			}
		}
	}
	for i := range s.runs {
		if c := s.runs[i].Judgements[0].Smallest; c != nil {
			cover(float64(c.MaxAbs))
		}
		for _, r := range s.runs[i].Rows {
			if r.Largest != nil {
				cover(float64(r.Largest.MaxAbs))
			}
		}
	}
	const room = 0.3 // decades, for a label beside an extreme
	return axis{math.Floor(math.Log10(low) - room), math.Ceil(math.Log10(high) + room)}
}

// share says how far along the axis v is, from 0 to 1.
func (a axis) share(v float64) float64 {
	return min(1, max(0, (math.Log10(v)-a.Least)/(a.Most-a.Least)))
}

func (a axis) y(v float64) float64 { return pixels(plotBottom - a.share(v)*(plotBottom-plotTop)) }

// pixels keeps coordinates short.
func pixels(v float64) float64 { return math.Round(v*10) / 10 }

// A plot is a view's range by layer. Its x coordinates are percentages of its width.
type plot struct {
	frame
	Subject, Window string
	Live            bool // whether the page's slider moves its window
	Grid, Edges     []label
	Ticks, Stacks   []label
	Notes           []label
	Bars            []bar
}

// peaks are those of the kinds besides input, which stand at the right of a plot.
type peaks struct {
	frame
	Tips []tip
}

// A frame is a part of the plot, with the band of its window.
type frame struct{ Width, Top, Bottom, BandTop, BandHeight float64 }

func (f frame) percent(x float64) float64 { return math.Round(1e4*x/f.Width) / 100 }

type label struct {
	X, Y        float64
	Text, Class string
}

// A bar is a layer: a line from min to max, a box from p1 to p99, and the median.
type bar struct {
	X, Width, Top, Bottom, BoxTop, BoxHeight, Median float64
	Boxed, Damaged                                   bool
	Title                                            string
	Tips                                             []tip
}

// A tip is an extreme, which turns into an arrow when it is outside the window.
type tip struct {
	X, Y         float64
	Value        float64
	Class, Title string
	Name         string // of the kind, for a peak
	Damaged      bool
}

func (a axis) frame(width float64, w profile.Window) frame {
	return frame{
		Width: width, Top: plotTop, Bottom: plotBottom,
		BandTop: a.y(w.High), BandHeight: pixels(a.y(w.Low) - a.y(w.High)),
	}
}

// plot draws a view in the width that the peaks leave.
func (w wording) plot(a axis, v view, beside peaks) plot {
	width := plotWidth - plotLeft - edgeLabels - beside.Width - margin
	p := plot{frame: a.frame(width, v.window), Subject: v.subject, Window: v.window.Name(), Live: v.isLive()}
	for step, power := math.Ceil((a.Most-a.Least)/14), a.Least; power <= a.Most; power += step {
		p.Grid = append(p.Grid, label{Y: a.y(math.Pow(10, power)), Text: decade(power)})
	}
	w.plotEdges(&p, a, v)
	w.plotLayers(&p, a, v)
	return p
}

func decade(power float64) string {
	if power < -2 || power > 3 {
		return fmt.Sprintf("1e%.0f", power)
	}
	return words.Exact(math.Pow10(int(power)))
}

// plotEdges rules each window's edges. The view's own window's labels get their
// places first.
func (w wording) plotEdges(p *plot, a axis, v view) {
	span := v.span()
	windows := []profile.Window{v.window}
	if v.isLive() {
		windows = append(windows, w.summary.windows...)
	}
	for _, window := range windows {
		for _, edge := range []float64{window.Low, window.High} {
			y := a.y(edge)
			share := a.share(edge)
			crowded := slices.ContainsFunc(p.Edges, func(l label) bool { return math.Abs(l.Y-y) < labelGap })
			if share > 0 && share < 1 && !crowded {
				text := edgeFigure(edge, span)
				p.Edges = append(p.Edges, label{Y: y, Text: text, Class: window.Name()})
			}
		}
	}
}

func (w wording) peaks(a axis) (p peaks) {
	kinds := slices.DeleteFunc(slices.Clone(profile.Kinds[1:]), func(k profile.Kind) bool {
		return !slices.ContainsFunc(w.Rows, func(r profile.Row) bool { return r.Kind == k })
	})
	if len(kinds) == 0 {
		return p
	}
	p.frame = a.frame(float64(kindSlot*max(len(kinds), 4)), w.limitOf(kinds[0]))
	for i, kind := range kinds {
		j := w.Judge(kind, w.windowOf(kind))
		t := tip{Y: plotBottom, Class: "none", Title: string(kind)}
		if c := j.Largest; c != nil {
			title := fmt.Sprintf("%s: %s at %s", kind, w.value(c), w.where(c))
			t = tip{Y: a.y(float64(c.MaxAbs)), Class: "top", Title: title}
			if c.Bound {
				t.Class += " bound"
			} else if j.Above+j.Clamped > 0 {
				t.Class += " out"
			}
		}
		t.X = pixels((float64(i) + 0.5) * p.Width / float64(len(kinds)))
		t.Name = string(kind)
		t.Damaged = j.Nonfinite > 0
		p.Tips = append(p.Tips, t)
	}
	return p
}

func (w wording) plotLayers(p *plot, a axis, v view) {
	hasNoNumber := func(l layer) bool { return l.Number == profile.None }
	numbered := len(slices.DeleteFunc(slices.Clone(v.layers), hasNoNumber))
	named := max(namedSlot, p.Width/float64(max(1, len(v.layers))))
	slot := (p.Width - named*float64(len(v.layers)-numbered)) / float64(max(1, numbered))
	every := int32(1)
	for _, n := range []int32{2, 5, 10, 20, 50, 100} {
		if float64(every)*slot < tickGap {
			every = n
		}
	}
	span := v.span()
	x := 0.0
	for i, l := range v.layers {
		width := slot
		if l.Number == profile.None {
			width = named
		} else if i == 0 || l.Stack != v.layers[i-1].Stack {
			stack := strings.TrimSpace(words.Clip(render.Plain(l.Stack), 20) + " layer →")
			p.Stacks = append(p.Stacks, label{X: p.percent(x), Y: plotBottom + 34, Text: stack})
		}
		room := min(slot, width)
		if room == 0 {
			room = width
		}
		b := w.bar(a, v, l)
		b.X = p.percent(x + width/2)
		b.Width = p.percent(min(widestBar, max(1, 0.62*room)))
		if l.Number == profile.None || l.Number%every == 0 {
			p.addTick(l, b.X)
		}
		if l.Largest != nil && l.Largest == span.Largest {
			p.Notes = append(p.Notes, w.note(l.Largest, b.X, b.Top-11))
		}
		if l.Smallest != nil && l.Smallest == span.Smallest {
			p.Notes = append(p.Notes, w.note(l.Smallest, b.X, b.Bottom+20))
		}
		p.Bars = append(p.Bars, b)
		x += width
	}
}

// addTick labels a layer if there is room. A minor tick is one that a phone has no room for.
func (p *plot) addTick(l layer, x float64) {
	tick := label{X: x, Y: plotBottom + 16, Text: fmt.Sprint(l.Number)}
	if l.Number == profile.None {
		tick.Text = words.Clip(l.name(), len("output.weight"))
		tick.Class = "named"
		p.Ticks = append(p.Ticks, tick)
		return
	}
	for _, other := range p.Ticks {
		apart := (x - other.X) / 100
		if apart*p.Width <= tickGap/1.5 {
			return
		}
		if other.Class == "" && apart*phonePlotWidth < tickGap {
			tick.Class = "minor"
		}
	}
	p.Ticks = append(p.Ticks, tick)
}

func (w wording) bar(a axis, v view, l layer) bar {
	b := bar{Title: l.name() + ": " + words.Count(l.Columns, "column"), Damaged: l.Nonfinite > 0}
	b.Title += words.If(l.Nonfinite > 0, fmt.Sprintf(", %d with NaN or inf", l.Nonfinite))
	if l.Largest == nil {
		return b
	}
	add := func(c *profile.Column, class string, side int) float64 {
		value := float64(c.MaxAbs)
		if side > 0 || v.lower {
			class = words.If(v.isLive(), "live ") + class + words.If(v.window.Side(value) == side, " out")
		}
		title := fmt.Sprintf("%s at %s", w.value(c), w.where(c))
		b.Tips = append(b.Tips, tip{Y: a.y(value), Value: value, Class: class, Title: title})
		return a.y(value)
	}
	b.Top = add(l.Largest, "top", +1)
	b.Boxed = l.Smallest != nil
	if b.Boxed {
		b.Bottom = add(l.Smallest, "bottom", -1)
		b.BoxTop = a.y(float64(l.P99))
		b.Median = a.y(float64(l.P50))
		b.BoxHeight = max(1, pixels(a.y(float64(l.P1))-b.BoxTop))
		b.Title += "; min, p1, p50, p99, max: " + strings.Join(w.spread(l.Row), ", ")
	}
	return b
}

// note labels an extreme, on the side of it that has room.
func (w wording) note(c *profile.Column, x, y float64) label {
	sides := []string{"start", "middle", "end"}
	text := w.value(c) + " " + words.Clip(w.quote.Site(c.Site.Name), 40)
	return label{X: x, Y: y, Text: text, Class: sides[min(2, max(0, int(3*x/100)))]}
}
