package plan

import (
	"slices"

	"github.com/rangeprof/rangeprof/internal/fix/solve"
)

// A division is how a tensor falls into parts that have exponents of their own.
type division struct {
	// cuts are where a new range of rows starts, among the width rows of a matmul's
	// result. A fused QKV has two.
	cuts  []int
	width int
	// experts is 1 unless each column has the exponent of the expert that made it.
	// Then routing is the tensor of their ids.
	experts, routing int
}

var undivided = division{experts: 1}

func (d division) ranges() int { return len(d.cuts) + 1 }

// rows returns the first of a range's rows, and the one after its last.
func (d division) rows(r int) (from, to int) {
	bounds := slices.Concat([]int{0}, d.cuts, []int{d.width})
	return bounds[r], bounds[r+1]
}

// exponents say, of each part of a tensor, by which power of two it is multiplied.
type exponents struct {
	division
	vars []solve.Var // the first expert's ranges, then the next one's
}

func whole(v solve.Var) exponents { return exponents{undivided, []solve.Var{v}} }

// newExponents calls f for each part.
func newExponents(d division, f func(expert, r int) solve.Var) exponents {
	e := exponents{division: d}
	for expert := range d.experts {
		for r := range d.ranges() {
			e.vars = append(e.vars, f(expert, r))
		}
	}
	return e
}

// at returns the exponent of a part. Where e is not divided, it holds for all.
func (e exponents) at(expert, r int) solve.Var {
	return e.vars[expert%e.experts*e.ranges()+r%e.ranges()]
}

// joinRows makes equal the ranges that hold some rows, and returns their exponents.
// With no rows it takes all.
func (q *equations) joinRows(e exponents, rows ...[2]int) exponents {
	var ranges []int
	for r := range e.ranges() {
		from, to := e.rows(r)
		overlaps := func(span [2]int) bool { return span[0] < to && from < span[1] }
		if rows == nil || e.cuts == nil || slices.ContainsFunc(rows, overlaps) {
			ranges = append(ranges, r)
		}
	}
	return newExponents(division{experts: e.experts, routing: e.routing}, func(expert, _ int) solve.Var {
		for _, r := range ranges {
			q.Equate(e.at(expert, ranges[0]), e.at(expert, r))
		}
		return e.at(expert, ranges[0])
	})
}

// joinExperts gives all experts the same exponents.
func (q *equations) joinExperts(e exponents) exponents {
	return newExponents(division{cuts: e.cuts, width: e.width, experts: 1}, func(_, r int) solve.Var {
		for expert := range e.experts {
			q.Equate(e.at(0, r), e.at(expert, r))
		}
		return e.at(0, r)
	})
}

// join gives the whole tensor one exponent.
func (q *equations) join(e exponents) solve.Var { return q.joinExperts(q.joinRows(e)).vars[0] }

// pin keeps a tensor as it is.
func (q *equations) pin(e exponents) { q.Equate(q.join(e), solve.Zero) }

// combine applies a rule to each part of two tensors that meet element by element.
func (q *equations) combine(a, b exponents, rule func(a, b solve.Var) solve.Var) exponents {
	if a.cuts != nil && b.cuts != nil && !slices.Equal(a.cuts, b.cuts) {
		a = q.joinRows(a)
		b = q.joinRows(b)
	}
	if a.experts > 1 && b.experts > 1 && (a.routing != b.routing || a.experts != b.experts) {
		a = q.joinExperts(a)
		b = q.joinExperts(b)
	}
	d := a.division
	if a.cuts == nil {
		d.cuts = b.cuts
		d.width = b.width
	}
	if a.experts == 1 {
		d.experts = b.experts
		d.routing = b.routing
	}
	return newExponents(d, func(expert, r int) solve.Var { return rule(a.at(expert, r), b.at(expert, r)) })
}

// equal is the rule for what is added.
func (q *equations) equal(a, b solve.Var) solve.Var {
	q.Equate(a, b)
	return a
}

// difference is the rule for a division.
func (q *equations) difference(a, b solve.Var) solve.Var {
	c := q.NewVar()
	q.Equate(q.Sum(c, b), a)
	return c
}
