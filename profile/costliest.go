package profile

import (
	"context"
	"slices"
)

// FindCostliest finds each activation's costliest column below each window. It need not be
// the one with the smallest maximum, so it takes a pass over rms.
func (p *Profile) FindCostliest(ctx context.Context, r *Ranges) error {
	marks := map[series][]mark{}
	for _, a := range r.Activations {
		if a.Kind.HasLowerEdge() && slices.Max(a.Below) > 0 {
			marks[a.series[0]] = make([]mark, len(r.Windows))
		}
	}
	if len(marks) == 0 {
		return nil
	}
	visit := func(_ int, pg *page, s series, from, to int) error {
		for i := range marks[s] {
			marks[s][i].offer(costliestBelow(r.Windows[i], pg, from, to))
		}
		return nil
	}
	_, err := p.sweep(ctx, pass{fields: []field{fieldMaxAbs, fieldRMS}, workers: 1, visit: visit})
	if err != nil {
		return p.explain(err)
	}
	wanted := wantedColumns{}
	for _, a := range r.Activations {
		for _, m := range marks[a.series[0]] {
			a.Costliest = append(a.Costliest, wanted.add(a.Sites[0], m))
		}
	}
	return p.explain(p.fetch(ctx, wanted))
}

func costliestBelow(w Window, pg *page, from, to int) (costliest mark) {
	for row := from; row < to; row++ {
		v := pg.maxAbs[row]
		if v == 0 || float64(v) >= w.Low {
			continue
		}
		key := int64(-1) // a NaN costs the most
		if size := w.errorScale(v, pg.rms[row]); size >= 0 {
			key = int64(magnitude(size))
		}
		costliest.offer(mark{true, key, pg.batch, row})
	}
	return costliest
}
