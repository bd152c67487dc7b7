package profile

import (
	"cmp"
	"context"

	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

// wantedColumns lists, by record batch, the Columns that fetch is to fill in.
// The passes over every row are spared the fields that say where a column is.
type wantedColumns map[int][]wantedColumn

type wantedColumn struct {
	row    int
	column *Column
}

// add takes a nil site for the one that the row names.
func (w wantedColumns) add(site *Site, m mark) *Column {
	if !m.set {
		return nil
	}
	c := &Column{Site: site}
	w[m.batch] = append(w[m.batch], wantedColumn{m.row, c})
	return c
}

func (p *Profile) fetch(ctx context.Context, wanted wantedColumns) error {
	_, err := p.sweep(ctx, pass{
		fields: []field{fieldPrompt, fieldPosition, fieldExpert, fieldHead, fieldMaxAbs, fieldRMS, fieldNonfinite, fieldBound},
		warmup: true, // so that every page has a visit from its first row
		only:   func(batch int) bool { return wanted[batch] != nil },
		visit: func(_ int, pg *page, _ series, from, _ int) error {
			if from > 0 {
				return nil // the page's first visit does it all
			}
			for _, w := range wanted[pg.batch] {
				if w.row >= len(pg.maxAbs) {
					return arrowfile.Damaged("it changed while it was read")
				}
				c, at := w.column, func(f field) int32 { return pg.ints[f][w.row] }
				c.Prompt, c.Position, c.Expert, c.Head = at(fieldPrompt), at(fieldPosition), at(fieldExpert), at(fieldHead)
				c.MaxAbs, c.RMS, c.Nonfinite = pg.maxAbs[w.row], pg.rms[w.row], at(fieldNonfinite)
				site, err := p.lookup(pg, fieldSite, w.row)
				if err != nil {
					return err
				}
				c.Site, c.Bound = cmp.Or(c.Site, &p.Run.Sites[site]), at(fieldBound) != 0
			}
			return nil
		},
	})
	return err
}
