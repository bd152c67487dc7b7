package profile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// A By is something other than roles that columns can be put in rows by.
type By string

// The ways to regroup, as flags spell them.
const (
	ByLayer      By = "layer"
	BySite       By = "site"
	ByExpert     By = "expert"
	ByPrompt     By = "prompt"
	ByOp         By = "op"
	ByWeightType By = "weight-type"
)

// Bys lists them all.
var Bys = []By{ByLayer, BySite, ByExpert, ByPrompt, ByOp, ByWeightType}

// maxRows is the most rows that Regroup makes, which bounds its memory.
const maxRows = 1 << 16

// A rowKey identifies a row: by a site's name, op or weight type, or by a number.
type rowKey struct {
	kind   Kind
	name   string
	number int32
}

func (b By) keyOf(s *Site, kind Kind) rowKey {
	k := rowKey{kind: kind, number: None}
	switch b {
	case BySite:
		k.name = s.Name
	case ByOp:
		k.name = s.Op
	case ByWeightType:
		k.name = s.WeightType
	case ByLayer:
		k.number = s.Layer
	}
	return k
}

// A regrouping says which row each column is counted in.
type regrouping struct {
	keys   map[series]rowKey // of the series that are counted
	fields []field           // the one that gives a key its number, if any
}

// pass returns a pass that shows visit the stretches of each row.
func (g regrouping) pass(visit func(k rowKey, pg *page, s series, from, to int) error, fields ...field) pass {
	split := func(_ int, pg *page, s series, from, limit int) error {
		k, counted := g.keys[s]
		for to := limit; counted && from < limit; from = to {
			if g.fields != nil {
				k.number = pg.ints[g.fields[0]][from]
				to = pg.agree(from, limit, g.fields...)
			}
			if err := visit(k, pg, s, from, to); err != nil {
				return err
			}
		}
		return nil
	}
	return pass{fields: append(fields, g.fields...), workers: 1, visit: split}
}

// Regroup returns the columns that r measured in other rows. An activation is
// counted once in each row that has a site that reads it.
func (p *Profile) Regroup(ctx context.Context, r *Ranges, by By) ([]Row, error) {
	g := regrouping{keys: map[series]rowKey{}}
	switch by {
	case ByExpert:
		g.fields = []field{fieldExpert}
	case ByPrompt:
		g.fields = []field{fieldPrompt}
	}
	for _, a := range r.Activations {
		seen := map[rowKey]bool{}
		for _, s := range a.series {
			k := by.keyOf(&p.Run.Sites[s.site()], a.Kind)
			if !seen[k] {
				seen[k], g.keys[s] = true, k
			}
		}
	}
	rows, err := p.regroup(ctx, g, r.Windows)
	if err != nil {
		return nil, p.explain(err)
	}
	return rows, nil
}

type rowTally struct {
	tally
	first series
	roles []string
}

func (p *Profile) regroup(ctx context.Context, g regrouping, windows []Window) ([]Row, error) {
	tallies := map[rowKey]*rowTally{}
	count := func(k rowKey, pg *page, s series, from, to int) error {
		t := tallies[k]
		if t == nil {
			if len(tallies) == maxRows {
				return fmt.Errorf("that would make more than %d rows; group its columns with polars instead", maxRows)
			}
			t = &rowTally{tally: tally{Counts: newCounts(len(windows))}, first: s}
			tallies[k] = t
		}
		if role := p.Run.Sites[s.site()].Role; !slices.Contains(t.roles, role) {
			t.roles = append(t.roles, role)
		}
		t.add(pg, s.kind(), from, to, windows)
		return nil
	}
	if _, err := p.sweep(ctx, g.pass(count, p.tallied()...)); err != nil {
		return nil, err
	}

	keys := slices.SortedFunc(maps.Keys(tallies), func(a, b rowKey) int {
		// As unsigned, None comes last.
		return cmp.Or(slices.Index(Kinds, a.kind)-slices.Index(Kinds, b.kind),
			cmp.Compare(uint32(a.number), uint32(b.number)),
			cmp.Compare(tallies[a].first, tallies[b].first), strings.Compare(a.name, b.name))
	})
	index := map[rowKey]int{}
	for i, k := range keys {
		index[k] = i
	}
	ranks := p.newSelection(len(keys), 1)
	feed := func(k rowKey, pg *page, _ series, from, to int) error {
		ranks.add(0, index[k], pg.maxAbs[from:to])
		return nil
	}
	if err := p.finishSelection(ctx, ranks, g.pass(feed, fieldMaxAbs)); err != nil {
		return nil, err
	}

	rows := make([]Row, len(keys))
	wanted := wantedColumns{}
	for i, k := range keys {
		t := tallies[k]
		rows[i] = Row{
			Kind: k.kind, Roles: t.roles, Group: k.name, Counts: t.Counts, Smallest: wanted.add(nil, t.smallest),
			Largest: wanted.add(nil, t.largest),
		}
		if k.number != None {
			rows[i].Group = strconv.Itoa(int(k.number))
		}
		rows[i].setPercentiles(ranks, i)
	}
	return rows, p.fetch(ctx, wanted)
}
