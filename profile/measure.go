package profile

import (
	"context"
	"slices"
)

// Ranges is what a profile's columns come to.
type Ranges struct {
	Run     Run
	Windows []Window
	Rows    []Row
	// Activations are those of all the Rows, in graph order.
	Activations []*Activation
	// Weights are the weights in the same form. Their columns are the weights' rows.
	Weights []*Activation
}

// Counts are numbers of columns.
type Counts struct {
	Columns   int64
	Zero      int64 // of exact zeros
	Nonfinite int64 // with any NaN or inf
	Clamped   int64 // outputs of exactly 65504
	Bounds    int64 // whose maximum is only an upper bound
	// Below and Above have an element for each of Ranges.Windows.
	Below, Above []int64
}

// A Row is the activations of one kind that the same roles read.
type Row struct {
	Kind  Kind
	Roles []string
	// Group is what the columns of a row from Regroup have in common, such as a
	// layer's number. It is empty for those that have no such thing.
	Group string
	Counts
	// Smallest and Largest are nil, and the percentiles 0, if every column is
	// zero or has no finite value.
	Smallest, Largest *Column
	P1, P50, P99      float32

	activations []*Activation
}

// An Activation is the columns of one kind at a site, and at the sites that
// read the same ones.
type Activation struct {
	Kind Kind
	// Sites starts with the first that has a weight, if any has.
	Sites []*Site
	Counts
	Smallest, Largest, FirstNonfinite, FirstClamped *Column // nil if there is none

	// First is the one of Sites that comes first in the graph.
	First *Site
	// Costliest has, for each window, the column below it with the worst NMSE. It
	// is nil until [Profile.FindCostliest].
	Costliest []*Column

	series           []series
	experts, reached int
}

// A Column is one row of a profile.
type Column struct {
	Site             *Site
	Prompt, Position int32
	Expert, Head     int32
	MaxAbs, RMS      float32
	Nonfinite        int32
	Bound            bool // MaxAbs is only an upper bound
	// Channel is known for the largest and the smallest column of a site.
	Channel Channel
}

// At returns c as a column of another site that reads the same activation.
func (c *Column) At(s *Site) *Column {
	moved := *c
	moved.Site = s
	return &moved
}

// Measure checks every row and works out the Ranges, counting the columns
// outside each of windows. Its memory does not grow with the number of rows.
func (p *Profile) Measure(ctx context.Context, windows ...Window) (*Ranges, error) {
	// The first pass can start on the percentiles by taking the sites' word
	// for what they share. They start over in the rare case that it was wrong.
	g := p.group(p.activations(nil))
	ranks := p.newSelection(len(g.rows), p.workers())
	tallies, err := p.tally(ctx, windows, g.feed(ranks))
	if err != nil {
		return nil, p.explain(err)
	}
	ranks.advance()
	proved := p.activations(tallies)
	if !slices.EqualFunc(proved, g.activations, slices.Equal) {
		g = p.group(proved)
		ranks = p.newSelection(len(g.rows), p.workers())
	}
	if err := p.finishSelection(ctx, ranks, g.pass(ranks)); err != nil {
		return nil, p.explain(err)
	}

	r := &Ranges{Run: p.Run, Windows: windows, Rows: g.rows}
	r.Weights = r.weights()
	wanted := wantedColumns{}
	for _, set := range g.activations {
		r.Activations = append(r.Activations, p.activation(set, tallies, wanted))
	}
	if err := p.fetch(ctx, wanted); err != nil {
		return nil, p.explain(err)
	}
	for i, a := range r.Activations {
		r.Rows[g.rowOf[g.activations[i][0]]].add(a)
	}
	for i := range r.Rows {
		r.Rows[i].setPercentiles(ranks, i)
	}
	sortRows(r.Rows, p.Run.Sites)
	return r, nil
}

func (r *Row) setPercentiles(ranks *selection, group int) {
	if r.Largest != nil {
		r.P1 = ranks.result(group, 0)
		r.P50 = ranks.result(group, 1)
		r.P99 = ranks.result(group, 2)
	}
}

// Experts counts the experts of every layer, and those that some token reached.
func (r *Ranges) Experts() (reached, all int) {
	layers := map[int32][2]int{}
	for _, a := range r.Activations {
		// Of a layer's MUL_MAT_IDs, the one that saw the fewest counts.
		seen, ok := layers[a.First.Layer]
		if a.Kind == Input && a.experts > 0 && (!ok || a.reached < seen[0]) {
			layers[a.First.Layer] = [2]int{a.reached, a.experts}
		}
	}
	for _, layer := range layers {
		reached += layer[0]
		all += layer[1]
	}
	return reached, all
}

// finishSelection repeats a pass until ranks has its percentiles.
func (p *Profile) finishSelection(ctx context.Context, ranks *selection, ps pass) error {
	for ; !ranks.done(); ranks.advance() {
		if _, err := p.sweep(ctx, ps); err != nil {
			return err
		}
	}
	return nil
}

func (g grouping) pass(ranks *selection) pass {
	return pass{fields: []field{fieldMaxAbs}, workers: ranks.workers, visit: g.feed(ranks)}
}

// feed returns a visitor that shows ranks the columns that are counted.
func (g grouping) feed(ranks *selection) visitor {
	return func(worker int, pg *page, s series, from, to int) error {
		if row := g.rowOf[s]; row != None {
			ranks.add(worker, row, pg.maxAbs[from:to])
		}
		return nil
	}
}

// tally makes the pass that checks the file, and lets also see it too.
func (p *Profile) tally(ctx context.Context, windows []Window, also visitor) ([]tally, error) {
	// Most kinds are absent at most sites, so a worker's tallies are made on demand.
	partial := make([][]*tally, p.workers())
	for i := range partial {
		partial[i] = make([]*tally, p.seriesCount())
	}
	fields := p.tallied()
	if slices.ContainsFunc(p.Run.Sites, func(s Site) bool { return s.Experts > 0 }) {
		fields = append(fields, fieldExpert)
	}
	counts, err := p.sweep(ctx, pass{
		fields:  fields,
		verify:  true,
		workers: len(partial),
		visit: func(worker int, pg *page, s series, from, to int) error {
			if partial[worker][s] == nil {
				partial[worker][s] = &tally{Counts: newCounts(len(windows))}
			}
			partial[worker][s].add(pg, s.kind(), from, to, windows)
			if experts := p.Run.Sites[s.site()].Experts; experts > 0 && s.kind() == Input {
				partial[worker][s].addExperts(pg.ints[fieldExpert][from:to], experts)
			}
			return also(worker, pg, s, from, to)
		},
	})
	if err != nil {
		return nil, err
	}
	tallies := make([]tally, p.seriesCount())
	for _, worker := range partial {
		for s, t := range worker {
			switch {
			case t == nil:
			case tallies[s].Columns == 0:
				tallies[s] = *t
			default:
				tallies[s].merge(t)
			}
		}
	}
	return tallies, p.checkCounts(counts)
}

func (p *Profile) activation(set []series, tallies []tally, wanted wantedColumns) *Activation {
	t := &tallies[set[0]]
	a := &Activation{Kind: set[0].kind(), Counts: t.Counts, First: &p.Run.Sites[set[0].site()], series: set}
	for _, s := range set {
		site := &p.Run.Sites[s.site()]
		a.Sites = append(a.Sites, site)
		if site.Experts > 0 {
			a.experts = site.Experts
			a.reached = tallies[s].reached()
		}
	}
	if i := slices.IndexFunc(a.Sites, (*Site).HasWeight); i > 0 {
		a.Sites[0], a.Sites[i] = a.Sites[i], a.Sites[0]
	}
	site := a.Sites[0]
	a.FirstClamped = wanted.add(site, t.firstClamped)
	a.Smallest = wanted.add(site, t.smallest)
	a.Largest = wanted.add(site, t.largest)
	a.FirstNonfinite = wanted.add(site, t.firstNonfinite)
	return a
}

func (r *Row) add(a *Activation) {
	r.Counts.add(a.Counts)
	r.activations = append(r.activations, a)
	r.Smallest = smaller(r.Smallest, a.Smallest)
	r.Largest = larger(r.Largest, a.Largest)
}

// Has reports whether a row that Measure made counts an activation.
func (r *Row) Has(a *Activation) bool { return slices.Contains(r.activations, a) }

func (c *Counts) add(o Counts) {
	if c.Below == nil {
		c.Below = make([]int64, len(o.Below))
		c.Above = make([]int64, len(o.Above))
	}
	c.Columns += o.Columns
	c.Zero += o.Zero
	c.Clamped += o.Clamped
	c.Bounds += o.Bounds
	c.Nonfinite += o.Nonfinite
	addTo(c.Below, o.Below)
	addTo(c.Above, o.Above)
}

// smaller and larger pass over nil, and prefer a to its equal.
func smaller(a, b *Column) *Column {
	if a == nil || b != nil && b.MaxAbs < a.MaxAbs {
		return b
	}
	return a
}

func larger(a, b *Column) *Column {
	if a == nil || b != nil && b.MaxAbs > a.MaxAbs {
		return b
	}
	return a
}
