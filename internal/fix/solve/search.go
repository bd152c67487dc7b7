package solve

import (
	"cmp"
	"slices"
)

// A Cost prices the values of one Var. The values that it does not forbid must be
// consecutive, and include 0.
type Cost struct {
	Var Var
	Of  func(value int) Price
}

// A Solution gives the value of each Var.
type Solution func(Var) int

// effort bounds the search, in Vars looked at. Past it the first answer is taken
// for the best, and past twice that the search ends. The models of llama.cpp stay far below.
const effort = 400_000_000

// Solve returns the values from -reach to reach that cost the least together. If the
// search is not complete they still meet the equations, but others may cost less.
//
// It is a branch and bound. A value for the residual stream leaves each layer a
// problem of its own, and within a layer each expert, so it splits the Vars at every step.
func (p *Problem) Solve(reach int, costs []Cost) (_ Solution, complete bool) {
	return p.solveWithin(effort, reach, costs)
}

func (p *Problem) solveWithin(effort, reach int, costs []Cost) (_ Solution, complete bool) {
	p.simplify()
	s := p.newSearch(reach)
	s.effort = effort
	for _, c := range costs {
		s.addCost(p.root(c.Var), c.Of)
	}
	s.narrow(Zero, span{})
	s.propagate(0) // it cannot fail, since zeros meet every equation
	var roots []Var
	for v, parent := range p.parent {
		if parent == Var(v) {
			roots = append(roots, parent)
		}
	}
	values := make([]int, len(p.parent))
	for _, group := range s.groups(roots) {
		if best := s.solveGroup(group, Forbidden); best != nil {
			best.copyTo(values)
		}
	}
	return func(v Var) int { return values[p.root(v)] }, s.spent <= effort
}

type search struct {
	ranges
	reach         int
	costs         [][]Price // of each Var, by value + reach; nil if all are free
	spent, effort int
}

func (p *Problem) newSearch(reach int) *search {
	s := &search{reach: reach, costs: make([][]Price, len(p.parent))}
	s.of = slices.Repeat([]span{{-reach, reach}}, len(p.parent))
	s.seen = make([]int, len(p.parent))
	s.sums = make([][]sum, len(p.parent))
	for _, equation := range p.sums {
		for _, v := range [...]Var{equation.a, equation.b, equation.c} {
			s.sums[v] = append(s.sums[v], equation)
		}
	}
	return s
}

func (s *search) addCost(v Var, of func(int) Price) {
	if s.costs[v] == nil {
		s.costs[v] = make([]Price, 2*s.reach+1)
	}
	for value := s.of[v].least; value <= s.of[v].most; value++ {
		switch cost := of(value); {
		case cost != Forbidden:
			s.costs[v][value+s.reach] = s.costs[v][value+s.reach].plus(cost)
		case value < 0:
			s.narrow(v, span{value + 1, s.reach})
		default:
			s.narrow(v, span{-s.reach, value - 1})
		}
	}
}

// leastCost is what some Vars would cost if each could have its cheapest value.
func (s *search) leastCost(vars []Var) (total Price) {
	s.spent += len(vars)
	for _, v := range vars {
		if s.costs[v] == nil {
			continue
		}
		least := Forbidden
		for _, cost := range s.costs[v][s.of[v].least+s.reach : s.of[v].most+s.reach+1] {
			if cost.less(least) {
				least = cost
			}
		}
		total = total.plus(least)
	}
	return total
}

// An answer has values for some Vars, and the answers for the groups that those leave.
type answer struct {
	cost   Price
	values []assignment
	groups []*answer
}

type assignment struct {
	v     Var
	value int
}

func (a *answer) copyTo(values []int) {
	for _, assigned := range a.values {
		values[assigned.v] = assigned.value
	}
	for _, group := range a.groups {
		group.copyTo(values)
	}
}

// solveGroup returns the best answer that costs less than limit, or nil.
func (s *search) solveGroup(group []Var, limit Price) (best *answer) {
	v := slices.MaxFunc(group, func(a, b Var) int { return len(s.sums[a]) - len(s.sums[b]) })
	mark := len(s.trail)
	for _, c := range s.candidates(v, group) {
		if !c.leastCost.less(limit) || best != nil && s.spent > s.effort || s.spent > 2*s.effort {
			break
		}
		s.assign(v, c.value)
		if better := s.solveRest(group, c.leastCost, limit); better != nil {
			best = better
			limit = better.cost
		}
		s.undo(mark)
	}
	return best
}

type candidate struct {
	value     int
	leastCost Price
}

// candidates lists the values that a Var of a group can take, the most promising first.
func (s *search) candidates(v Var, group []Var) (list []candidate) {
	mark := len(s.trail)
	for value := s.of[v].least; value <= s.of[v].most; value++ {
		if s.assign(v, value) {
			list = append(list, candidate{value, s.leastCost(group)})
		}
		s.undo(mark)
	}
	slices.SortFunc(list, func(a, b candidate) int {
		return cmp.Or(a.leastCost.compare(b.leastCost), a.value*a.value-b.value*b.value, a.value-b.value)
	})
	return list
}

// solveRest is solveGroup for Vars of which some have just been given a value.
func (s *search) solveRest(vars []Var, leastCost, limit Price) *answer {
	all := &answer{cost: leastCost}
	for _, group := range s.groups(vars) {
		all.cost = all.cost.minus(s.leastCost(group))
		best := s.solveGroup(group, limit.minus(all.cost))
		if best == nil {
			return nil
		}
		all.cost = all.cost.plus(best.cost)
		all.groups = append(all.groups, best)
	}
	for _, v := range vars {
		if !s.isOpen(v) {
			all.values = append(all.values, assignment{v, s.of[v].least})
		}
	}
	return all
}
