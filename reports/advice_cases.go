package reports

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// A testMagnitude is a column maximum that a patch's tests should use.
type testMagnitude struct {
	value float32
	what  string
}

// tested returns the window that test cases are for: plain f16 if none was chosen.
func (a *Advice) tested() profile.Window {
	return *cmp.Or(a.Chosen(), new(profile.Prescaled(0)))
}

// magnitudes lists the measured extremes, and both sides of each edge of the
// prescale and of plain f16, in rising order.
func (a *Advice) magnitudes() (list []testMagnitude) {
	// f16Overflow is halfway from 65504 to the next step, and so rounds to inf.
	const f16Overflow = 65520
	list = append(list, testMagnitude{a.Inputs.Largest.MaxAbs, "largest measured"})
	if a.Smallest != nil {
		list = append(list, testMagnitude{a.Smallest.MaxAbs, "smallest measured"})
	}
	for _, w := range slices.Compact([]profile.Window{a.tested(), profile.Prescaled(0)}) {
		low := float32(w.Low)
		high := float32(w.High)
		name := w.Name()
		list = append(list,
			testMagnitude{math.Nextafter32(low, 0), "just below " + name}, testMagnitude{low, "low edge of " + name},
			testMagnitude{high, "high edge of " + name},
			testMagnitude{math.Nextafter32(high, float32(math.Inf(1))), "just above " + name},
			testMagnitude{float32(f16Overflow / w.Prescale), "first inf at " + name})
	}
	slices.SortStableFunc(list, func(x, y testMagnitude) int { return cmp.Compare(x.value, y.value) })
	return slices.DeleteFunc(list, func(m testMagnitude) bool { return m.value > math.MaxFloat32 })
}

// narrowed returns what is left of v once it is scaled, rounded to f16 and scaled back.
func narrowed(v float32, w profile.Window) float64 {
	return float64(float16.Fromfloat32(v*float32(w.Prescale)).Float32()) / w.Prescale
}

func sideName(w profile.Window, v float32) string {
	return [...]string{"below", "inside", "above"}[w.Side(float64(v))+1]
}

// A testShape is the matmuls that have one op, weight type and shape.
type testShape struct {
	gate.Fit
	site   *profile.Site // of the largest input
	widths [2]int
}

// shapes lists the shapes of the matmuls with a weight, by their largest input or sum.
func (a *Advice) shapes() (list []testShape) {
	key := func(s *profile.Site) string {
		return words.If(s.WeightType != "", fmt.Sprintf("%q %q %v", s.Op, s.WeightType, s.Shape))
	}
	widths := map[string][2]int{}
	for i := range a.summary.runs {
		for _, s := range a.summary.runs[i].Run.Sites {
			known := widths[key(&s)]
			if known[0] == 0 || s.Widths[0] < known[0] {
				known[0] = s.Widths[0]
			}
			known[1] = max(known[1], s.Widths[1])
			widths[key(&s)] = known
		}
	}
	for _, s := range a.FitsBy(key) {
		if s.Inputs.Largest != nil {
			list = append(list, testShape{s.Fit, s.Inputs.Largest.Site, widths[s.Name]})
		}
	}
	slices.SortStableFunc(list, func(x, y testShape) int {
		return cmp.Compare(y.Measured().Largest.MaxAbs, x.Measured().Largest.MaxAbs)
	})
	return list
}

// dimensions returns the length of an activation column, and the weight's rows.
func (s testShape) dimensions() (k, m int64) {
	shape := append(slices.Clone(s.site.Shape), 0, 0)
	return shape[0], shape[1]
}

func (a *Advice) addTestCases(d *render.Document) {
	w := a.tested()
	t := render.NewTable(">max_abs", "as f32", "what it is", "at "+w.Name(), ">narrows to")
	for _, m := range a.magnitudes() {
		v := float64(m.value)
		after := "inf"
		if n := narrowed(m.value, w); !math.IsInf(n, 0) {
			after = words.Exact(n)
		}
		t.Add(words.Exact(v), strconv.FormatFloat(v, 'x', -1, 32), m.what, sideName(w, m.value), after)
	}
	d.Table(t)

	t = render.NewTable("op", "weight", ">k", ">m", ">experts", ">n", ">smallest", ">largest", "largest at")
	for _, s := range a.shapes() {
		k, m := s.dimensions()
		n := fmt.Sprint(s.widths[0]) + words.If(s.widths[1] > s.widths[0], fmt.Sprint(" to ", s.widths[1]))
		experts := "-"
		if s.site.Experts > 0 {
			experts = fmt.Sprint(s.site.Experts)
		}
		t.Add(d.Quote(s.site.Op), d.Quote(s.site.WeightType), fmt.Sprint(k), fmt.Sprint(m), experts,
			n, a.value(s.Smallest), a.value(s.Inputs.Largest), d.Quote.Site(s.site.Name))
	}
	d.LongTable(t, maxAdviceRows)
	d.Paragraph("Give each magnitude to some columns of each shape, with both signs. k is a column's length, " +
		"m the weight's rows, and n the tokens in a batch. " +
		"Backends change kernels with n, so try 1, 8, 9 and 32 too.")
	d.Code("cpp", a.backendOpsCases()...)
}
