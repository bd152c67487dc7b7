package reports

import (
	"fmt"
	"math"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// The size of a histogram, in pixels. assets/page.tmpl has them too.
const histogramWidth, histogramHeight = 260, 26

// A webRow is a row of a report, with its histogram.
type webRow struct {
	Kind, Roles  string
	Figures      []string // columns, zero, NaN/inf, min, p1, p50, p99, max
	Below, Above int64
	Lower        bool
	Histogram    string // an SVG path
	Strip        [2]float64
}

func (w wording) webRow(a axis, r profile.Row, spread *profile.Spread) webRow {
	var roles []string
	for _, role := range r.Roles {
		roles = append(roles, w.quote.Site(role))
	}
	row := webRow{
		Kind: string(r.Kind), Roles: strings.Join(roles, " / "), Lower: spread.Lower,
		Histogram: a.histogram(&spread.Histogram), Strip: a.strip(w.limitOf(r.Kind)),
		Figures: append([]string{fmt.Sprint(r.Columns), fmt.Sprint(r.Zero), fmt.Sprint(r.Nonfinite)}, w.spread(r)...),
	}
	row.Below, row.Above = w.outside(r)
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
	t := render.NewTable("site", "weight", ">columns", ">NaN/inf", ">min", ">max", "prescales that fit", "largest at")
	for _, a := range w.Activations {
		if a.Kind != profile.Input {
			continue
		}
		site := a.Sites[0]
		figures := []string{"-", "-", "-", ""}
		if a.Largest != nil {
			span := profile.Span{Largest: a.Largest}
			if site.HasWeight() {
				span.Smallest = a.Smallest
			}
			where := words.Phrases(w.token(a.Largest)).String()
			figures = []string{w.value(a.Smallest), w.value(a.Largest), fittingPrescales(span), where}
		}
		if a.Nonfinite > 0 {
			figures[2] = "no prescale"
		}
		name := w.quote.Site(site.Name) + words.If(len(a.Sites) > 1, fmt.Sprintf(" and %d more", len(a.Sites)-1))
		cells := []string{name, w.quote(site.WeightType), fmt.Sprint(a.Columns), fmt.Sprint(a.Nonfinite)}
		t.Add(append(cells, figures...)...)
	}
	return t
}
