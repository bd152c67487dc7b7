package solve

import (
	"math/rand/v2"
	"testing"
)

const testReach = 3

// A puzzle is a random problem, kept in a form that can be checked without the solver.
type puzzle struct {
	problem *Problem
	free    []Var
	sums    []sum
	equal   [][2]Var
	costs   []Cost
}

func newPuzzle(random *rand.Rand) puzzle {
	z := puzzle{problem: New()}
	vars := []Var{Zero}
	for range 4 {
		z.free = append(z.free, z.problem.NewVar())
	}
	vars = append(vars, z.free...)
	pick := func() Var { return vars[random.IntN(len(vars))] }
	for range 5 {
		s := sum{a: pick(), b: pick()}
		s.c = z.problem.Sum(s.a, s.b)
		z.sums = append(z.sums, s)
		vars = append(vars, s.c)
	}
	for range random.IntN(3) {
		pair := [2]Var{pick(), pick()}
		z.problem.Equate(pair[0], pair[1])
		z.equal = append(z.equal, pair)
	}
	for _, v := range vars[1:] {
		table := make([]Price, 2*testReach+1)
		for i := range table {
			table[i] = Price{random.Int64N(3), random.Int64N(100)}
		}
		allowed := span{-random.IntN(testReach + 2), random.IntN(testReach + 2)}
		z.costs = append(z.costs, Cost{v, func(value int) Price {
			if value < allowed.least || value > allowed.most {
				return Forbidden
			}
			return table[value+testReach]
		}})
	}
	return z
}

// price returns Forbidden for values that break a rule.
func (z puzzle) price(value Solution) (total Price) {
	for _, s := range z.sums {
		if value(s.a)+value(s.b) != value(s.c) {
			return Forbidden
		}
	}
	for _, pair := range z.equal {
		if value(pair[0]) != value(pair[1]) {
			return Forbidden
		}
	}
	for _, c := range z.costs {
		if v := value(c.Var); v < -testReach || v > testReach || c.Of(v) == Forbidden {
			return Forbidden
		}
		total = total.plus(c.Of(value(c.Var)))
	}
	return total
}

// cheapest tries every value of the free Vars from the i'th on.
func (z puzzle) cheapest(values map[Var]int, i int) Price {
	if i == len(z.free) {
		for _, s := range z.sums {
			values[s.c] = values[s.a] + values[s.b]
		}
		return z.price(func(v Var) int { return values[v] })
	}
	least := Forbidden
	for value := -testReach; value <= testReach; value++ {
		values[z.free[i]] = value
		if price := z.cheapest(values, i+1); price.compare(least) < 0 {
			least = price
		}
	}
	return least
}

func TestSolveCostsAsLittleAsTryingEverything(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for trial := range 300 {
		z := newPuzzle(random)
		values, complete := z.problem.Solve(testReach, z.costs)
		got := z.price(values)
		want := z.cheapest(map[Var]int{}, 0)
		if got != want || got == Forbidden || !complete {
			t.Fatalf("trial %d: the solution costs %d, want %d", trial, got, want)
		}
	}
}

func TestASearchThatIsCutShortSaysSoAndBreaksNoRule(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	worse := 0
	for trial := range 100 {
		z := newPuzzle(random)
		values, complete := z.problem.solveWithin(trial, testReach, z.costs)
		got := z.price(values)
		best := z.cheapest(map[Var]int{}, 0)
		if got == Forbidden || complete && got != best {
			t.Fatalf("trial %d: the solution costs %d, and the best %d", trial, got, best)
		}
		if got != best {
			worse++
		}
	}
	if worse == 0 {
		t.Error("no search was cut short")
	}
}
