package reports

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// The size of a histogram, in pixels. assets/page.tmpl has them too.
const histogramWidth, histogramHeight = 260, 26

// A webTable is one kind's rows. Each maximum comes first, where a phone shows it.
type webTable struct {
	Heading string
	Ticks   []label // of the histograms' axis; nil for regrouped rows, which have none
	Rows    []webRow
	// Live says that the slider changes its counts. The others say which counts it has.
	Live, Zero, Nonfinite, Below bool
}

type webRow struct {
	profile.Counts
	Label, Max, Where string
	Figures           []string // min, p1, p50, p99
	Below, Above      int64
	Lower, Exceeds    bool
	Histogram         string // an SVG path
	Strip             [2]float64
}

func (w wording) roleTable(a axis, kind profile.Kind, spread *profile.Distributions) webTable {
	t := webTable{Heading: string(kind), Ticks: a.histogramTicks(), Live: kind == profile.Input}
	for i, r := range w.Rows {
		if r.Kind == kind {
			row := w.webRow(r, w.roles(r))
			row.Histogram = a.histogram(&spread.Spreads[i].Histogram)
			row.Strip = a.strip(w.limitOf(kind))
			t.add(kind, row)
		}
	}
	return t
}

// regroupedTable is empty without --by.
func (w wording) regroupedTable(kind profile.Kind) webTable {
	t := webTable{Heading: w.summary.heading(kind)}
	for _, r := range w.Grouped {
		if r.Kind == kind && w.summary.By != "" {
			t.add(kind, w.webRow(r, w.labels(r)[0]))
		}
	}
	return t
}

func (t *webTable) add(kind profile.Kind, row webRow) {
	t.Zero = t.Zero || row.Zero > 0
	t.Nonfinite = t.Nonfinite || row.Nonfinite > 0
	t.Below = kind.HasLowerEdge()
	t.Rows = append(t.Rows, row)
}

func (w wording) webRow(r profile.Row, label string) webRow {
	figures := w.spread(r)
	row := webRow{Counts: r.Counts, Label: label, Figures: figures[:4], Max: figures[4]}
	row.Below, row.Above = w.outside(r)
	row.Exceeds = row.Above+r.Clamped > 0
	if r.Largest != nil {
		row.Where = w.wherePeak(r.Kind, r.Largest).String()
		row.Lower = hasLowerLimit(r)
	}
	return row
}

func (a axis) x(v float64) float64 { return pixels(a.share(v) * histogramWidth) }

// strip returns where a window starts in a histogram, and its width.
func (a axis) strip(w profile.Window) [2]float64 {
	return [2]float64{a.x(w.Low), pixels(a.x(w.High) - a.x(w.Low))}
}

// histogram draws counts on a log scale, on which one outlier among millions shows.
func (a axis) histogram(h *profile.Histogram) string {
	const least = 4 // pixels, for a count of 1
	most := int64(2)
	for _, n := range h.HalfOctaves {
		most = max(most, n)
	}
	var path strings.Builder
	for half, n := range h.HalfOctaves {
		// What is off the axis piles up at its end.
		left := min(a.x(math.Exp2(float64(half)/2)), histogramWidth-1)
		right := max(a.x(math.Exp2(float64(half+1)/2)), left+1)
		height := least + (histogramHeight-least-1)*math.Log(float64(n))/math.Log(float64(most))
		fmt.Fprintf(&path, "M%g %dv%gH%gV%[2]dz", left, histogramHeight, -pixels(height), right)
	}
	return path.String()
}

func (a axis) histogramTicks() (ticks []label) {
	step := math.Ceil((a.Most - a.Least) / 5)
	for power := math.Ceil((a.Least+step/3)/step) * step; power < a.Most-step/3; power += step {
		ticks = append(ticks, label{X: a.x(math.Pow(10, power)), Text: decade(power)})
	}
	return ticks
}

func (w wording) siteTable() render.Table {
	t := render.NewTable("site", ">max", "where", ">min", "prescales that fit", "weight", ">columns", ">NaN/inf")
	fits := gate.FitsBySite(gate.Backends, w.Ranges)
	for _, a := range w.Activations {
		if a.Kind != profile.Input {
			continue
		}
		site := a.Sites[0]
		figures := []string{"-", "", "-", "-"}
		if a.Largest != nil {
			var span profile.Span
			for _, reader := range a.Sites {
				span = span.Join(fits[reader.Name].Span)
			}
			where := words.Phrases(append(w.token(a.Largest), channelPhrases(a.Kind, a.Largest.Channel)...)).String()
			figures = []string{w.value(a.Largest), where, w.value(a.Smallest), fittingPrescales(span)}
		}
		if a.Nonfinite > 0 {
			figures[3] = "no prescale"
		}
		name := w.quote.Site(site.Name) + words.If(len(a.Sites) > 1, fmt.Sprintf(" and %d more", len(a.Sites)-1))
		counts := []string{w.quote(site.WeightType), fmt.Sprint(a.Columns), fmt.Sprint(a.Nonfinite)}
		t.Add(slices.Concat([]string{name}, figures, counts)...)
	}
	return t
}
