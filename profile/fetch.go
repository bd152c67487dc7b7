package profile

import (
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
		fields: []field{
			fieldPrompt, fieldPosition, fieldExpert, fieldHead, fieldMaxAbs, fieldRMS, fieldNonfinite, fieldBound,
		},
		warmup: true, // so that every page has a visit from its first row
		only:   func(batch int) bool { return wanted[batch] != nil },
		visit: func(_ int, pg *page, _ series, from, _ int) error {
			if from > 0 {
				return nil // the page's first visit does it all
			}
			for _, w := range wanted[pg.batch] {
				if err := p.fillColumn(w.column, pg, w.row); err != nil {
					return err
				}
			}
			return nil
		},
	})
	return err
}

func (p *Profile) fillColumn(c *Column, pg *page, row int) error {
	if row >= pg.rows() {
		return arrowfile.Damaged("it changed while it was read")
	}
	site, err := p.lookup(pg, fieldSite, row)
	if err != nil {
		return err
	}
	if c.Site == nil {
		c.Site = &p.Run.Sites[site]
	}
	c.Prompt = pg.ints[fieldPrompt][row]
	c.Position = pg.ints[fieldPosition][row]
	c.Expert = pg.ints[fieldExpert][row]
	c.Head = pg.ints[fieldHead][row]
	c.MaxAbs = pg.maxAbs[row]
	c.RMS = pg.rms[row]
	c.Nonfinite = pg.ints[fieldNonfinite][row]
	c.Bound = pg.ints[fieldBound][row] != 0
	kind, err := p.lookup(pg, fieldKind, row)
	c.Channel = p.Run.Sites[site].channelOf(Kinds[kind], c)
	return err
}
