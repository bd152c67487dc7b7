package profile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// activations sorts the series that have rows into the sets that are counted
// once, in graph order. A series joins the one that its site names in Shares
// only if it has the same columns, so a column is never hidden behind another:
// by their number, and once there are tallies, by their values too.
func (p *Profile) activations(tallies []tally) [][]series {
	type identity struct {
		origin  string
		kind    Kind
		columns int64
		digest  uint64
	}
	origins := map[string]string{}
	index := map[identity]int{}
	var sets [][]series
	for i := range p.Run.Sites {
		site := &p.Run.Sites[i]
		origins[site.Name] = site.Name
		if origin, ok := origins[site.Shares]; ok {
			origins[site.Name] = origin
		}
		for _, kind := range graphOrder {
			s := seriesOf(i, slices.Index(Kinds, kind))
			id := identity{origin: site.Name, kind: kind, columns: site.Columns[kind]}
			if tallies != nil {
				id.columns = tallies[s].Columns // which leaves out those of warm-up batches
				id.digest = tallies[s].digest
			}
			if id.columns == 0 {
				continue
			}
			if kind.traits().shared {
				id.origin = origins[site.Name]
			}
			if _, ok := index[id]; !ok {
				index[id] = len(sets)
				sets = append(sets, nil)
			}
			sets[index[id]] = append(sets[index[id]], s)
		}
	}
	return sets
}

// A grouping puts activations in rows: one for each kind and set of roles.
type grouping struct {
	activations [][]series
	rows        []Row
	// rowOf gives the row of each activation's first series, and None for the
	// series that are not counted.
	rowOf []int
}

func (p *Profile) group(activations [][]series) grouping {
	g := grouping{activations: activations, rowOf: slices.Repeat([]int{None}, p.seriesCount())}
	index := map[string]int{}
	for _, set := range activations {
		var roles []string
		for _, s := range set {
			role := p.Run.Sites[s.site()].Role
			if !slices.Contains(roles, role) {
				roles = append(roles, role)
			}
		}
		slices.SortFunc(roles, compareRoles)
		key := fmt.Sprintf("%s %q", set[0].kind(), slices.Sorted(slices.Values(roles)))
		if _, ok := index[key]; !ok {
			index[key] = len(g.rows)
			g.rows = append(g.rows, Row{Kind: set[0].kind(), Roles: roles})
		}
		g.rowOf[set[0]] = index[key]
	}
	return g
}

// compareRoles is the alphabet's order, but for Q before K and V. Graph order
// would differ from one build to the next.
func compareRoles(a, b string) int {
	sortKey := func(role string) string {
		if stem, ok := strings.CutSuffix(role, "_q"); ok {
			return stem + "_"
		}
		return role
	}
	return strings.Compare(sortKey(a), sortKey(b))
}

// sortRows orders rows by kind, then by where their first role first appears,
// which keeps a role's rows together when it shares in only some layers.
func sortRows(rows []Row, sites []Site) {
	roles := numbering{}
	for i := range sites {
		roles.number(sites[i].Role)
	}
	first := func(r Row) int32 {
		return roles[slices.MinFunc(r.Roles, func(a, b string) int { return int(roles[a] - roles[b]) })]
	}
	slices.SortStableFunc(rows, func(a, b Row) int {
		return cmp.Or(
			cmp.Compare(slices.Index(Kinds, a.Kind), slices.Index(Kinds, b.Kind)),
			cmp.Compare(first(a), first(b)),
		)
	})
}
