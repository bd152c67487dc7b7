package profile

import (
	"context"
	"slices"
)

// Distributions are what it takes to judge every prescale at once.
type Distributions struct {
	*Ranges
	Spreads []Spread // one for each of Ranges.Rows
	// Faintest is the input column of a matmul with a weight that has the least
	// rms, and so the worst predicted NMSE at any prescale. It may be nil.
	Faintest *Column
}

// A Spread is the distribution of a row.
type Spread struct {
	Histogram
	Lower bool // whether the row is held to the lower edge
}

// heldLow reports whether an activation is an input that is held to the lower edge.
func (a *Activation) heldLow() bool { return a.Kind == Input && a.Sites[0].HeldLow(Input) }

// Distributions adds to what r measured, in one more pass.
func (p *Profile) Distributions(ctx context.Context, r *Ranges) (*Distributions, error) {
	s := &Distributions{Ranges: r, Spreads: make([]Spread, len(r.Rows))}
	rowOf := slices.Repeat([]int{None}, p.seriesCount())
	for i, row := range r.Rows {
		for _, a := range row.activations {
			rowOf[a.series[0]] = i
			s.Spreads[i].Lower = s.Spreads[i].Lower || a.heldLow()
		}
	}

	workers := max(1, min(p.workers(), histogramBins/max(1, len(r.Rows)*len(Histogram{}))))
	counts := make([][]Histogram, workers)
	faintest := make([]mark, workers)
	for worker := range counts {
		counts[worker] = make([]Histogram, len(r.Rows))
	}
	visit := func(worker int, pg *page, at series, from, to int) error {
		if row := rowOf[at]; row != None {
			counts[worker][row].add(pg.maxAbs[from:to])
			if s.Spreads[row].Lower {
				faintest[worker].offer(leastRMS(pg, from, to))
			}
		}
		return nil
	}
	_, err := p.sweep(ctx, pass{fields: []field{fieldMaxAbs, fieldRMS}, workers: workers, visit: visit})
	if err != nil {
		return nil, p.explain(err)
	}
	for worker := range counts {
		faintest[0].offer(faintest[worker])
		for row := range s.Spreads {
			addTo(s.Spreads[row].Histogram[:], counts[worker][row][:])
		}
	}
	wanted := wantedColumns{}
	s.Faintest = wanted.add(nil, faintest[0])
	if err := p.fetch(ctx, wanted); err != nil {
		return nil, p.explain(err)
	}
	return s, nil
}

// leastRMS passes over columns of zeros, which are exact.
func leastRMS(pg *page, from, to int) (least mark) {
	for i := from; i < to; i++ {
		key := int64(magnitude(pg.rms[i]))
		if (key < least.key || !least.set) && pg.maxAbs[i] != 0 {
			least = mark{true, key, pg.batch, i}
		}
	}
	return least
}

// A Cost is what a prescale does to the input columns.
type Cost struct {
	Window       Window
	Below, Above int64 // that fail a gate
	// NMSE is predicted for the worst column that is not above the window. It is 0
	// if no matmul has a weight.
	NMSE float64
}

// PrescaleCost returns the cost of Prescaled(exponent) over all the profiles.
func PrescaleCost(exponent int, all ...*Distributions) Cost {
	c := Cost{Window: Prescaled(exponent)}
	for _, s := range all {
		for i, row := range s.Rows {
			if row.Kind != Input {
				continue
			}
			below, above := s.Spreads[i].Outside(exponent)
			c.Above += above
			if s.Spreads[i].Lower {
				c.Below += below
			}
		}
		if s.Faintest != nil {
			c.NMSE = max(c.NMSE, c.Window.NMSE(s.Faintest.RMS))
		}
	}
	return c
}
