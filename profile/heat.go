package profile

import (
	"context"
	"maps"
	"math"
	"slices"
	"sort"
)

// A Heat is the extremes of some activations over stretches of tokens.
type Heat struct {
	Stretches []Stretch
	Cells     []HeatCell // for each activation, one for each stretch
}

// A Stretch is the positions First to Last of one prompt. Only where the prompts
// outnumber the stretches is it several prompts, and then it has each of them whole.
type Stretch struct{ Prompt, LastPrompt, First, Last int32 }

// A HeatCell is the extremes of one activation over one stretch, and the prompts that
// have them. They are 0 if it has no column but zeros. Largest is +Inf if one has NaN or inf.
type HeatCell struct {
	Largest, Smallest             float32
	LargestPrompt, SmallestPrompt int32
}

// join prefers the earlier of two prompts, so that the order of reading makes no difference.
func (c *HeatCell) join(o HeatCell) {
	if o.Largest > c.Largest || o.Largest == c.Largest && o.LargestPrompt < c.LargestPrompt {
		c.Largest = o.Largest
		c.LargestPrompt = o.LargestPrompt
	}
	less := o.Smallest < c.Smallest || o.Smallest == c.Smallest && o.SmallestPrompt < c.SmallestPrompt
	if o.Smallest > 0 && (less || c.Smallest == 0) {
		c.Smallest = o.Smallest
		c.SmallestPrompt = o.SmallestPrompt
	}
}

// Heat cuts the tokens into at most the given number of stretches.
func (p *Profile) Heat(ctx context.Context, activations []*Activation, stretches int) (*Heat, error) {
	g := grouping{rowOf: slices.Repeat([]int{None}, p.seriesCount())}
	for i, a := range activations {
		g.rowOf[a.series[0]] = i
	}
	prompts, err := p.wholePrompts(ctx, g)
	if err != nil {
		return nil, p.explain(err)
	}
	c := cutPrompts(prompts, stretches)
	parts := make([][]HeatCell, p.workers())
	for i := range parts {
		parts[i] = make([]HeatCell, len(activations)*len(c.stretches))
	}
	visit := func(worker int, pg *page, row, from, to int) error {
		prompt := pg.ints[fieldPrompt][from]
		start := c.starts[prompt]
		cells := parts[worker][row*len(c.stretches)+start.stretch:]
		for i := from; i < to; i++ {
			position := pg.ints[fieldPosition][i]
			if position < 0 {
				continue
			}
			column := HeatCell{pg.maxAbs[i], pg.maxAbs[i], prompt, prompt}
			if pg.ints[fieldNonfinite][i] > 0 {
				column.Largest = float32(math.Inf(1))
			}
			cells[uint32(position-start.position)/c.stride].join(column)
		}
		return nil
	}
	if _, err := p.sweep(ctx, g.byPrompt(len(parts), visit, fieldMaxAbs, fieldNonfinite)); err != nil {
		return nil, p.explain(err)
	}
	for _, part := range parts[1:] {
		for i, cell := range part {
			parts[0][i].join(cell)
		}
	}
	return &Heat{Stretches: c.stretches, Cells: parts[0]}, nil
}

// A rowVisitor is shown rows from..to of a page, which count in one row of a grouping.
type rowVisitor func(worker int, pg *page, row, from, to int) error

// byPrompt returns a pass over the counted rows, in pieces of one prompt, with
// their positions.
func (g grouping) byPrompt(workers int, visit rowVisitor, fields ...field) pass {
	split := func(worker int, pg *page, s series, from, limit int) error {
		for to := 0; g.rowOf[s] != None && from < limit; from = to {
			to = pg.agree(from, limit, fieldPrompt)
			if err := visit(worker, pg, g.rowOf[s], from, to); err != nil {
				return err
			}
		}
		return nil
	}
	return pass{fields: append(fields, fieldPrompt, fieldPosition), workers: workers, visit: split}
}

// wholePrompts returns each prompt as one stretch, in order. It goes by the rows,
// since the facts count neither generated tokens nor those that a shard lacks.
func (p *Profile) wholePrompts(ctx context.Context, g grouping) (prompts []Stretch, err error) {
	parts := make([]map[int32]Stretch, p.workers())
	for i := range parts {
		parts[i] = map[int32]Stretch{}
	}
	widen := func(all map[int32]Stretch, s Stretch) {
		if known, ok := all[s.Prompt]; ok {
			s.First = min(s.First, known.First)
			s.Last = max(s.Last, known.Last)
		}
		all[s.Prompt] = s
	}
	_, err = p.sweep(ctx, g.byPrompt(len(parts), func(worker int, pg *page, _, from, to int) error {
		prompt := pg.ints[fieldPrompt][from]
		positions := pg.ints[fieldPosition][from:to]
		last := slices.Max(positions)
		if last >= 0 {
			widen(parts[worker], Stretch{prompt, prompt, max(0, slices.Min(positions)), last})
		}
		return nil
	}))
	for _, part := range parts[1:] {
		for _, s := range part {
			widen(parts[0], s)
		}
	}
	for _, prompt := range slices.Sorted(maps.Keys(parts[0])) {
		prompts = append(prompts, parts[0][prompt])
	}
	return prompts, err
}

// A cutting says which stretch each token is in.
type cutting struct {
	stretches []Stretch
	stride    uint32                // the most tokens of one prompt in a stretch
	starts    map[int32]promptStart // by prompt
}

type promptStart struct {
	stretch  int
	position int32
}

// cutPrompts makes the stretches as short as it can, if there may be only so many.
func cutPrompts(prompts []Stretch, limit int) cutting {
	if len(prompts) > limit {
		return groupPrompts(prompts, limit)
	}
	stride := 1 + sort.Search(math.MaxInt32, func(shorter int) bool {
		count := 0
		for _, p := range prompts {
			count += 1 + int(p.Last-p.First)/(shorter+1)
		}
		return count <= limit
	})
	c := cutting{stride: uint32(stride), starts: map[int32]promptStart{}}
	for _, p := range prompts {
		c.starts[p.Prompt] = promptStart{len(c.stretches), p.First}
		for first := int(p.First); first <= int(p.Last); first += stride {
			last := min(first+stride-1, int(p.Last))
			c.stretches = append(c.stretches, Stretch{p.Prompt, p.Prompt, int32(first), int32(last)})
		}
	}
	return c
}

func groupPrompts(prompts []Stretch, limit int) cutting {
	c := cutting{stride: math.MaxUint32, starts: map[int32]promptStart{}}
	for group := range slices.Chunk(prompts, (len(prompts)+limit-1)/limit) {
		for _, p := range group {
			c.starts[p.Prompt] = promptStart{len(c.stretches), p.First}
		}
		last := group[len(group)-1]
		c.stretches = append(c.stretches, Stretch{group[0].Prompt, last.Prompt, group[0].First, last.Last})
	}
	return c
}
