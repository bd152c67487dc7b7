package reports

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// The layout of a plot, in pixels.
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

// A plot is one run's inputs by layer, and the peaks of its other kinds.
type plot struct {
	Inputs, Others frame
	Grid, Edges    []label
	Ticks, Stacks  []label
	Notes          []label
	Bars           []bar
	Peaks          []tip
	Window         label // names the band
}

// A frame is a part of the plot, with the band of its window.
type frame struct{ Left, Width, Right, Top, Height, Bottom, BandTop, BandHeight float64 }

type label struct {
	X, Y        float64
	Text, Class string
}

// A bar is a layer: a line from min to max, a box from p1 to p99, and the median.
type bar struct {
	X, Left, Width, Top, Bottom, BoxTop, BoxHeight, Median float64
	Boxed, Damaged                                         bool
	Title                                                  string
	Tips                                                   []tip
}

// A tip is an extreme, which turns into an arrow when it is outside the window.
type tip struct {
	X, Y         float64
	Value        float64
	Class, Title string
	Name         string // of the kind, for a peak
	Damaged      bool
}

func (a axis) frame(left, right float64, w profile.Window) frame {
	return frame{
		Left: left, Width: right - left, Right: right,
		Top: plotTop, Height: plotBottom - plotTop, Bottom: plotBottom,
		BandTop: a.y(w.High), BandHeight: pixels(a.y(w.Low) - a.y(w.High)),
	}
}

func (w wording) plot(a axis) (*plot, error) {
	var layers []profile.Layer
	if err := w.reopen(func(ctx context.Context, p *profile.Profile) (err error) {
		layers, err = p.Layers(ctx, w.Ranges)
		return err
	}); err != nil {
		return nil, err
	}
	p := &plot{}
	right := w.plotPeaks(p, a) - edgeLabels
	p.Inputs = a.frame(plotLeft, right, w.main().Window)
	p.Window = label{X: plotLeft, Y: plotTop - 8, Text: w.main().Window.Name()}
	for step, power := math.Ceil((a.Most-a.Least)/14), a.Least; power <= a.Most; power += step {
		p.Grid = append(p.Grid, label{X: plotLeft - 7, Y: a.y(math.Pow(10, power)), Text: decade(power)})
	}
	w.plotEdges(p, a)
	w.plotLayers(p, a, layers)
	return p, nil
}

func decade(power float64) string {
	if power < -2 || power > 3 {
		return fmt.Sprintf("1e%.0f", power)
	}
	return words.Exact(math.Pow10(int(power)))
}

// plotEdges rules each window's edges. The main window's labels get their
// places first.
func (w wording) plotEdges(p *plot, a axis) {
	j := w.main()
	span := profile.Span{Smallest: j.Smallest, Largest: j.Largest}
	for _, window := range append([]profile.Window{j.Window}, w.summary.windows...) {
		for _, edge := range []float64{window.Low, window.High} {
			y := a.y(edge)
			share := a.share(edge)
			crowded := slices.ContainsFunc(p.Edges, func(l label) bool { return math.Abs(l.Y-y) < labelGap })
			if share > 0 && share < 1 && !crowded {
				text := edgeFigure(edge, span)
				p.Edges = append(p.Edges, label{X: p.Inputs.Right + 6, Y: y, Text: text, Class: window.Name()})
			}
		}
	}
}

// plotPeaks draws the other kinds at the right, and returns where they start.
func (w wording) plotPeaks(p *plot, a axis) float64 {
	kinds := slices.DeleteFunc(slices.Clone(profile.Kinds[1:]), func(k profile.Kind) bool {
		return !slices.ContainsFunc(w.Rows, func(r profile.Row) bool { return r.Kind == k })
	})
	right := float64(plotWidth - margin)
	if len(kinds) == 0 {
		return plotWidth
	}
	left := right - float64(kindSlot*max(len(kinds), 4))
	p.Others = a.frame(left, right, w.limitOf(kinds[0]))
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
		t.X = pixels(left + (float64(i)+0.5)*p.Others.Width/float64(len(kinds)))
		t.Name = string(kind)
		t.Damaged = j.Nonfinite > 0
		p.Peaks = append(p.Peaks, t)
	}
	return left
}

// weightless returns the inputs of the matmuls with no weight as one more
// layer, which has only a maximum. It returns none if there are none.
func (w wording) weightless() (layers []profile.Layer) {
	l := profile.Layer{Stack: "no weight", Number: profile.None}
	for _, a := range w.Activations {
		if a.Kind == profile.Input && !a.Sites[0].HasWeight() {
			l.Columns += a.Columns
			l.Nonfinite += a.Nonfinite
			if a.Largest != nil && (l.Largest == nil || a.Largest.MaxAbs > l.Largest.MaxAbs) {
				l.Largest = a.Largest
			}
			layers = []profile.Layer{l}
		}
	}
	return layers
}

// layerName names a layer, or what stands for one.
func layerName(l profile.Layer) string {
	switch {
	case l.Number != profile.None:
		return fmt.Sprintf("%sblk.%d", render.Plain(l.Stack), l.Number)
	case l.Stack != "":
		return render.Plain(l.Stack)
	case l.Largest != nil && l.Largest.Site.Name == "output" && l.Smallest.Site.Name == "output":
		return "output.weight"
	}
	return "no layer"
}

func (w wording) plotLayers(p *plot, a axis, layers []profile.Layer) {
	layers = append(layers, w.weightless()...)
	hasNoNumber := func(l profile.Layer) bool { return l.Number == profile.None }
	numbered := len(slices.DeleteFunc(slices.Clone(layers), hasNoNumber))
	named := max(namedSlot, p.Inputs.Width/float64(max(1, len(layers))))
	slot := (p.Inputs.Width - named*float64(len(layers)-numbered)) / float64(max(1, numbered))
	every := int32(1)
	for _, n := range []int32{2, 5, 10, 20, 50, 100} {
		if float64(every)*slot < tickGap {
			every = n
		}
	}
	x := p.Inputs.Left
	for i, l := range layers {
		width := slot
		text := fmt.Sprint(l.Number)
		if l.Number == profile.None {
			width = named
			text = words.Clip(layerName(l), len("output.weight"))
		} else if i == 0 || l.Stack != layers[i-1].Stack {
			stack := strings.TrimSpace(words.Clip(render.Plain(l.Stack), 20) + " layer →")
			p.Stacks = append(p.Stacks, label{X: pixels(x), Y: plotBottom + 34, Text: stack})
		}
		room := min(slot, width)
		if room == 0 {
			room = width
		}
		b := w.bar(a, l, x+width/2, min(widestBar, max(1, 0.62*room)))
		tickFits := len(p.Ticks) == 0 || b.X-p.Ticks[len(p.Ticks)-1].X > tickGap/1.5
		if l.Number == profile.None || l.Number%every == 0 && tickFits {
			p.Ticks = append(p.Ticks, label{X: b.X, Y: plotBottom + 16, Text: text})
		}
		w.noteExtremes(p, l, b)
		p.Bars = append(p.Bars, b)
		x += width
	}
}

func (w wording) bar(a axis, l profile.Layer, x, width float64) bar {
	b := bar{X: pixels(x), Left: pixels(x - width/2), Width: pixels(width), Damaged: l.Nonfinite > 0}
	b.Title = layerName(l) + ": " + words.Count(l.Columns, "column")
	b.Title += words.If(l.Nonfinite > 0, fmt.Sprintf(", %d with NaN or inf", l.Nonfinite))
	if l.Largest == nil {
		return b
	}
	add := func(c *profile.Column, class string, side int) float64 {
		v := float64(c.MaxAbs)
		if w.main().Window.Side(v) == side {
			class += " out"
		}
		title := fmt.Sprintf("%s at %s", w.value(c), w.where(c))
		b.Tips = append(b.Tips, tip{X: b.X, Y: a.y(v), Value: v, Class: class, Title: title})
		return a.y(v)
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

// noteExtremes labels the run's largest and smallest columns, if they are l's.
func (w wording) noteExtremes(p *plot, l profile.Layer, b bar) {
	note := func(c *profile.Column, y float64) {
		text := w.value(c) + " " + words.Clip(w.quote.Site(c.Site.Name), 40)
		n := label{X: max(b.X-4, plotLeft+4), Y: y, Text: text, Class: "start"}
		if b.X > (p.Inputs.Left+p.Inputs.Right)/2 {
			n.X = b.X + 4
			n.Class = "end"
		}
		p.Notes = append(p.Notes, n)
	}
	if j := w.main(); l.Largest != nil && l.Largest == j.Largest {
		note(l.Largest, b.Top-11)
	}
	if j := w.main(); l.Smallest != nil && l.Smallest == j.Smallest {
		note(l.Smallest, b.Bottom+20)
	}
}
