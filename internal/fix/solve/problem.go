// Package solve finds the cheapest small integers that meet equations of the
// forms a = b and a + b = c. Zero for all of them always does.
package solve

// A Var is an unknown integer.
type Var int32

// Zero is the Var that is always 0.
const Zero Var = 0

// A sum is the equation a + b = c.
type sum struct{ a, b, c Var }

// A Problem is a set of equations.
type Problem struct {
	parent []Var // Vars that are equal form a tree, whose root is the least of them
	sums   []sum
}

// New returns a problem that has only Zero.
func New() *Problem { return &Problem{parent: []Var{Zero}} }

// NewVar returns a Var that nothing constrains yet.
func (p *Problem) NewVar() Var {
	v := Var(len(p.parent))
	p.parent = append(p.parent, v)
	return v
}

// Equate makes two Vars equal, and reports whether they were not yet.
func (p *Problem) Equate(a, b Var) bool {
	a = p.root(a)
	b = p.root(b)
	p.parent[max(a, b)] = min(a, b)
	return a != b
}

// Sum returns a Var that is a + b.
func (p *Problem) Sum(a, b Var) Var {
	c := p.NewVar()
	p.sums = append(p.sums, sum{a, b, c})
	return c
}

func (p *Problem) root(v Var) Var {
	for p.parent[v] != v {
		p.parent[v] = p.parent[p.parent[v]]
		v = p.parent[v]
	}
	return v
}

// simplify turns into equalities the sums that are no more than that, and drops
// those that are stated twice. Every graph of a model repeats most of them.
func (p *Problem) simplify() {
	for again := true; again; {
		again = false
		results := map[[2]Var]Var{}
		kept := p.sums[:0]
		for _, s := range p.sums {
			a := min(p.root(s.a), p.root(s.b))
			b := max(p.root(s.a), p.root(s.b))
			c := p.root(s.c)
			known, repeated := results[[2]Var{a, b}]
			switch {
			case repeated:
				again = p.Equate(c, known) || again
			case a == Zero:
				again = p.Equate(b, c) || again
			case a == c:
				again = p.Equate(b, Zero) || again
			case b == c:
				again = p.Equate(a, Zero) || again
			default:
				results[[2]Var{a, b}] = c
				kept = append(kept, sum{a, b, c})
			}
		}
		p.sums = kept
	}
}
