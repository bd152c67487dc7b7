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
	ByPosition   By = "position" // in the context, in ranges that double in length
	ByOp         By = "op"
	ByWeightType By = "weight-type"
)

// Bys lists them all.
var Bys = []By{ByLayer, BySite, ByExpert, ByPrompt, ByPosition, ByOp, ByWeightType}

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
	number numberer          // nil if a key's number does not depend on the column
	fields []field           // that number reads
}

// A numberer returns the number of a page's row from, and where the rows with that number end.
type numberer func(pg *page, from, limit int) (number int32, to int, err error)

func (g *regrouping) numberBy(f field) {
	g.fields = []field{f}
	g.number = func(pg *page, from, limit int) (int32, int, error) {
		return pg.ints[f][from], pg.agree(from, limit, f), nil
	}
}

// nameOf returns the Group of the row with a key.
func (b By) nameOf(k rowKey) string {
	switch {
	case k.number == None:
		return k.name
	case b == ByPosition:
		return positionRangeName(k.number)
	}
	return strconv.Itoa(int(k.number))
}

// pass returns a pass that shows visit the stretches of each row.
func (g regrouping) pass(visit func(k rowKey, pg *page, s series, from, to int) error, fields ...field) pass {
	split := func(_ int, pg *page, s series, from, limit int) (err error) {
		k, counted := g.keys[s]
		for to := limit; counted && from < limit; from = to {
			if g.number != nil {
				if k.number, to, err = g.number(pg, from, limit); err != nil {
					return err
				}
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
		g.numberBy(fieldExpert)
	case ByPrompt:
		g.numberBy(fieldPrompt)
	case ByPosition:
		starts, err := p.findContextStarts(ctx)
		if err != nil {
			return nil, p.explain(err)
		}
		g.fields = append([]field{fieldPosition}, chunkPhaseFields...)
		g.number = p.byPosition(starts)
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
	rows, err := p.regroup(ctx, g, by, r.Windows)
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

func (p *Profile) regroup(ctx context.Context, g regrouping, by By, windows []Window) ([]Row, error) {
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
			Kind: k.kind, Roles: t.roles, Group: by.nameOf(k), Counts: t.Counts,
			Smallest: wanted.add(nil, t.smallest), Largest: wanted.add(nil, t.largest),
		}
		rows[i].setPercentiles(ranks, i)
	}
	return rows, p.fetch(ctx, wanted)
}
