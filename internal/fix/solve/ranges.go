package solve

// A span is the values from least to most.
type span struct{ least, most int }

// ranges has the values that each Var can still take, and a way back to earlier ones.
type ranges struct {
	of    []span
	sums  [][]sum // those that each Var is in
	trail []narrowing
	// seen has, for each Var, the number of the last call of groups that met it.
	seen  []int
	calls int
}

type narrowing struct {
	v      Var
	before span
}

func (r *ranges) isOpen(v Var) bool { return r.of[v].least < r.of[v].most }

// undo takes back all but the first n narrowings.
func (r *ranges) undo(n int) {
	for len(r.trail) > n {
		last := r.trail[len(r.trail)-1]
		r.of[last.v] = last.before
		r.trail = r.trail[:len(r.trail)-1]
	}
}

// narrow keeps a Var within a span, and reports whether any value is left.
func (r *ranges) narrow(v Var, to span) bool {
	before := r.of[v]
	r.of[v] = span{max(before.least, to.least), min(before.most, to.most)}
	if r.of[v] != before {
		r.trail = append(r.trail, narrowing{v, before})
	}
	return r.of[v].least <= r.of[v].most
}

// propagate draws the consequences of the trail from index next on. It reports
// whether every Var has a value left.
func (r *ranges) propagate(next int) bool {
	for ; next < len(r.trail); next++ {
		for _, s := range r.sums[r.trail[next].v] {
			if !r.apply(s) {
				return false
			}
		}
	}
	return true
}

func (r *ranges) apply(s sum) bool {
	a, b, c := r.of[s.a], r.of[s.b], r.of[s.c]
	if !r.narrow(s.c, span{a.least + b.least, a.most + b.most}) {
		return false
	}
	if s.a == s.b {
		return r.narrow(s.a, span{(c.least + 1) >> 1, c.most >> 1})
	}
	return r.narrow(s.a, span{c.least - b.most, c.most - b.least}) &&
		r.narrow(s.b, span{c.least - a.most, c.most - a.least})
}

// assign gives a Var one value, and reports whether that contradicts nothing so far.
func (r *ranges) assign(v Var, value int) bool {
	from := len(r.trail)
	return r.narrow(v, span{value, value}) && r.propagate(from)
}

// groups sorts the open ones of some Vars into sets that share no equation.
func (r *ranges) groups(vars []Var) (groups [][]Var) {
	r.calls++
	for _, first := range vars {
		if r.seen[first] == r.calls || !r.isOpen(first) {
			continue
		}
		r.seen[first] = r.calls
		group := []Var{first}
		for i := 0; i < len(group); i++ {
			for _, s := range r.sums[group[i]] {
				for _, v := range [...]Var{s.a, s.b, s.c} {
					if r.seen[v] != r.calls && r.isOpen(v) {
						r.seen[v] = r.calls
						group = append(group, v)
					}
				}
			}
		}
		groups = append(groups, group)
	}
	return groups
}
