package reports

import (
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/profile"
)

type (
	jsonAdvice struct {
		Recommended *render.Window  `json:"recommended"`
		Reason      string          `json:"reason"`
		Scaling     *string         `json:"scaling"`
		Caveats     []string        `json:"caveats"`
		Smallest    *jsonExtreme    `json:"smallest"`
		Largest     *jsonExtreme    `json:"largest"`
		Prescales   []jsonCost      `json:"prescales"`
		Roles       []jsonFactor    `json:"roles,omitempty"`
		Sites       []jsonFactor    `json:"sites,omitempty"`
		Magnitudes  []jsonMagnitude `json:"magnitudes,omitempty"`
		Shapes      []jsonShape     `json:"shapes,omitempty"`
		Runs        []jsonRun       `json:"runs"`
	}
	jsonExtreme struct {
		Run int `json:"run"`
		*jsonColumn
		Value float64 `json:"value"`
	}
	jsonCost struct {
		render.Window
		Above      int64    `json:"above"`
		Below      int64    `json:"below"`
		RoomTop    *float64 `json:"room_top"`
		RoomBottom *float64 `json:"room_bottom"`
		NMSE       *float64 `json:"nmse"`
	}
	jsonFactor struct {
		Name     string   `json:"name"`
		Min      *float64 `json:"min"`
		Max      *float64 `json:"max"`
		Prescale *float64 `json:"prescale"`
	}
	jsonMagnitude struct {
		Value    float64  `json:"value"`
		What     string   `json:"what"`
		Side     string   `json:"side"`
		Narrowed *float64 `json:"narrowed"`
	}
	jsonShape struct {
		Op         string   `json:"op"`
		WeightType string   `json:"weight_type"`
		K          int64    `json:"k"`
		M          int64    `json:"m"`
		Experts    int      `json:"experts"`
		Widths     [2]int   `json:"widths"`
		Min        *float64 `json:"min"`
		Max        *float64 `json:"max"`
	}
)

func magnitudeJSON(c *profile.Column) *float64 {
	if c == nil {
		return nil
	}
	return new(float64(c.MaxAbs))
}

// JSON implements [render.Report].
func (a *Advice) JSON() any {
	verdict, _ := a.summary.Outcome()
	out := jsonAdvice{
		Reason:   a.recommendation(render.Style{Quote: render.Plain})[0],
		Scaling:  render.NullIf(verdict != profile.Pass, a.scaling()),
		Caveats:  append([]string{}, a.caveats(render.Plain)...),
		Smallest: a.extremeJSON(a.smallest), Largest: a.extremeJSON(a.largest),
		Roles: factorsJSON(a.Roles), Sites: factorsJSON(a.Sites),
	}
	if w := a.recommended(); w != nil {
		out.Recommended = new(render.WindowJSON(*w))
	}
	for _, c := range a.Costs {
		top, bottom := a.Span.Room(c.Window)
		out.Prescales = append(out.Prescales, jsonCost{
			Window: render.WindowJSON(c.Window), Above: c.Above, Below: c.Below,
			RoomTop: render.Finite(top), RoomBottom: render.Finite(bottom),
			NMSE: render.NullIf(c.Above > 0 || c.NMSE == 0, c.NMSE),
		})
	}
	for i := range a.summary.runs {
		out.Runs = append(out.Runs, a.summary.runs[i].json())
	}
	if !a.testCases {
		return out
	}
	for _, m := range a.magnitudes() {
		out.Magnitudes = append(out.Magnitudes, jsonMagnitude{
			Value: float64(m.value), What: m.what, Side: sideName(a.tested(), m.value),
			Narrowed: render.Finite(narrowed(m.value, a.tested())),
		})
	}
	for _, s := range a.shapes() {
		k, m := s.dimensions()
		out.Shapes = append(out.Shapes, jsonShape{
			Op: s.site.Op, WeightType: s.site.WeightType, K: k, M: m, Experts: s.site.Experts, Widths: s.widths,
			Min: magnitudeJSON(s.Smallest), Max: magnitudeJSON(s.Largest),
		})
	}
	return out
}

func (a *Advice) extremeJSON(c runColumn) *jsonExtreme {
	if c.Column == nil {
		return nil
	}
	return &jsonExtreme{c.run, a.summary.runs[c.run].columnJSON(c.Column), float64(c.MaxAbs)}
}

func factorsJSON(spans []profile.NamedSpan) (list []jsonFactor) {
	for _, s := range spans {
		w, fits := s.Best()
		prescale := render.NullIf(!fits, w.Prescale)
		list = append(list, jsonFactor{s.Name, magnitudeJSON(s.Smallest), magnitudeJSON(s.Largest), prescale})
	}
	return list
}
