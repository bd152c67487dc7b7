package reports

import (
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

type (
	jsonAdvice struct {
		Recommended *render.Window  `json:"recommended"`
		Needed      *bool           `json:"needed"`
		Roomiest    *render.Window  `json:"roomiest"`
		Reason      string          `json:"reason"`
		Asked       string          `json:"asked,omitempty"`
		Incurable   []string        `json:"incurable"`
		Scaling     *string         `json:"scaling"`
		Caveats     []string        `json:"caveats"`
		Smallest    *jsonExtreme    `json:"smallest"`
		Largest     *jsonExtreme    `json:"largest"`
		LargestSum  *jsonExtreme    `json:"largest_sum"`
		Prescales   []jsonCost      `json:"prescales"`
		Roles       []jsonFactor    `json:"roles,omitempty"`
		Sites       []jsonFactor    `json:"sites,omitempty"`
		Magnitudes  []jsonMagnitude `json:"magnitudes,omitempty"`
		Shapes      []jsonShape     `json:"shapes,omitempty"`
		BackendOps  string          `json:"test_backend_ops,omitempty"`
		Runs        []jsonRun       `json:"runs"`
	}
	jsonExtreme struct {
		Run int `json:"run"`
		*jsonColumn
		Value float64      `json:"value"`
		Kind  profile.Kind `json:"kind,omitempty"`
	}
	jsonCost struct {
		render.Window
		Above      int64    `json:"above"`
		Below      int64    `json:"below"`
		SumsAbove  int      `json:"sums_above"`
		Fits       bool     `json:"fits"`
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
	plain := render.Style{Quote: render.Plain}
	out := jsonAdvice{
		Reason:    a.recommendation(plain)[0],
		Asked:     a.askedFor(plain),
		Incurable: append([]string{}, a.incurable(plain)...),
		Needed:    render.NullIf(a.recommended() == nil && !a.Needed, a.Needed),
		Scaling:   render.NullIf(verdict != profile.Pass, a.scaling()),
		Caveats:   append([]string{}, a.caveats(render.Plain)...),
		Smallest:  a.extremeJSON(a.smallest), Largest: a.extremeJSON(a.largest),
		Roles: factorsJSON(a.Roles), Sites: factorsJSON(a.Sites),
	}
	if w := a.recommended(); w != nil {
		out.Recommended = new(render.WindowJSON(*w))
	}
	if a.recommended() != nil && a.Roomiest != nil {
		out.Roomiest = new(render.WindowJSON(*a.Roomiest))
	}
	out.LargestSum = a.extremeJSON(a.sum)
	if out.LargestSum != nil {
		out.LargestSum.Kind = a.SumKind
	}
	for _, c := range a.Costs {
		top, bottom := a.Measured().Room(c.Window)
		out.Prescales = append(out.Prescales, jsonCost{
			Window: render.WindowJSON(c.Window), Above: c.Above, Below: c.Below,
			SumsAbove: c.SumsAbove, Fits: !c.Fails() && !c.Unproven,
			RoomTop: render.Finite(top), RoomBottom: render.Finite(bottom),
			NMSE: render.NullIf(c.Above > 0 || c.SumsAbove > 0 || c.NMSE == 0, c.NMSE),
		})
	}
	for i := range a.summary.runs {
		out.Runs = append(out.Runs, a.summary.runs[i].json())
	}
	if !a.testCases {
		return out
	}
	out.BackendOps = strings.Join(a.backendOpsCases(), "\n")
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
			Min: magnitudeJSON(s.Smallest), Max: magnitudeJSON(s.Inputs.Largest),
		})
	}
	return out
}

func (a *Advice) extremeJSON(c runColumn) *jsonExtreme {
	if c.Column == nil {
		return nil
	}
	return &jsonExtreme{Run: c.run, jsonColumn: a.summary.runs[c.run].columnJSON(c.Column), Value: float64(c.MaxAbs)}
}

func factorsJSON(spans []gate.NamedFit) (list []jsonFactor) {
	for _, s := range spans {
		w, fits := s.Best()
		prescale := render.NullIf(!fits, w.Prescale)
		span := s.Measured()
		list = append(list, jsonFactor{s.Name, magnitudeJSON(span.Smallest), magnitudeJSON(span.Largest), prescale})
	}
	return list
}
