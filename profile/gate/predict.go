package gate

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// A Prediction is a column that a backend would not hold. It does not depend on
// the device that the profile was taken on, nor on its batch width.
type Prediction struct {
	*Narrowing
	*profile.Column // the largest of its site
}

// Predict lists what would exceed b's limits, in graph order and then the weights.
// A tensor has one Prediction for each path that would break. Nothing is predicted past
// a fault that was not repaired, since that was measured on noise.
func (b *Backend) Predict(r *profile.Ranges) (list []Prediction) {
	for _, a := range slices.Concat(beforeNoise(r), r.Weights) {
		if a.Largest == nil || a.Largest.Bound {
			continue
		}
		for _, p := range b.predict(&r.Run.Engine, a) {
			// A running sum is at least its result, so it says nothing new if that breaks.
			sameBreak := func(o Prediction) bool {
				return o.Site == p.Site && o.Kind == p.Kind && o.includes(p.Narrowing)
			}
			if a.Kind != profile.RunningSum || !slices.ContainsFunc(list, sameBreak) {
				list = append(list, p.about(a.Kind))
			}
		}
	}
	return list
}

// about words the prediction for a kind that has another's rows in the table.
func (p Prediction) about(kind profile.Kind) Prediction {
	if kind != p.Kind {
		row := *p.Narrowing
		row.Kind = kind
		row.What = strings.ReplaceAll(string(kind), "_", " ")
		p.Narrowing = &row
	}
	return p
}

// includes reports whether a prediction by n already says all that one by o would.
func (n *Narrowing) includes(o *Narrowing) bool {
	alike := n.Limit == o.Limit && n.Only == o.Only && n.With == o.With && n.until == o.until
	return alike && n.Widths[0] <= o.Widths[0] && cmp.Or(n.Widths[1], math.MaxInt) >= cmp.Or(o.Widths[1], math.MaxInt)
}

// predict names each path once, at the first of the activation's sites that takes it.
func (b *Backend) predict(e *profile.Engine, a *profile.Activation) (list []Prediction) {
	for _, s := range a.Sites {
		for _, n := range b.narrowingsOf(e, s, a.Kind) {
			named := slices.ContainsFunc(list, func(p Prediction) bool { return p.includes(n) })
			if !named && float64(a.Largest.MaxAbs) > n.Limit {
				list = append(list, Prediction{n, a.Largest.At(s)})
			}
		}
	}
	return list
}
