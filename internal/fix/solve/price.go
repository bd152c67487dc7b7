package solve

import (
	"cmp"
	"math"
)

// A Price is in two parts, so that no number of small costs adds up to a great one.
// Minor counts only where Major is equal.
type Price struct{ Major, Minor int64 }

// Forbidden is the price of a value that a Var must not take.
var Forbidden = Price{Major: math.MaxInt64}

func (p Price) plus(q Price) Price { return Price{p.Major + q.Major, p.Minor + q.Minor} }

func (p Price) minus(q Price) Price { return Price{p.Major - q.Major, p.Minor - q.Minor} }

func (p Price) less(q Price) bool {
	return p.Major < q.Major || p.Major == q.Major && p.Minor < q.Minor
}

func (p Price) compare(q Price) int {
	return cmp.Or(cmp.Compare(p.Major, q.Major), cmp.Compare(p.Minor, q.Minor))
}
