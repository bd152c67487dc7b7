package profile

import (
	"context"
	"slices"
)

// FindCostliest finds each activation's costliest column below each window. It need not be
// the one with the smallest maximum, so it takes a pass over rms.
func (p *Profile) FindCostliest(ctx context.Context, r *Ranges) error {
	if err := p.findCostliest(ctx, r); err != nil {
		return p.explain(err)
	}
	return nil
}

func (p *Profile) findCostliest(ctx context.Context, r *Ranges) error {
	marks := map[series][]mark{}
	for _, a := range r.Activations {
		if a.Kind.HasLowerEdge() && slices.Max(a.Below) > 0 {
			marks[a.series[0]] = make([]mark, len(r.Windows))
		}
	}
	if len(marks) == 0 {
		return nil
	}
	_, err := p.sweep(ctx, pass{fields: []field{fieldMaxAbs, fieldRMS}, workers: 1, visit: func(_ int, pg *page, s series, from, to int) error {
		for i := range marks[s] {
			for row, w := from, r.Windows[i]; row < to; row++ {
				if v := pg.maxAbs[row]; v != 0 && float64(v) < w.Low {
					key := int64(-1) // a NaN costs the most
					if size := w.errorScale(v, pg.rms[row]); size >= 0 {
						key = int64(magnitude(size))
					}
					marks[s][i].offer(mark{true, key, pg.batch, row})
				}
			}
		}
		return nil
	}})
	if err != nil {
		return err
	}
	wanted := wantedColumns{}
	for _, a := range r.Activations {
		for _, m := range marks[a.series[0]] {
			a.Costliest = append(a.Costliest, wanted.add(a.Sites[0], m))
		}
	}
	return p.fetch(ctx, wanted)
}
