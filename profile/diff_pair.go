package profile

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"
)

const (
	// parcelCells is how many columns a reader hands over at a time.
	parcelCells = 1 << 15
	// settleCells is how many columns may wait before they are sorted.
	settleCells = 1 << 18
	// maxWaiting bounds them, at 24 bytes each. Two runs with different -ub are one
	// batch apart: 9 million columns at 2048 tokens and 94 layers of experts.
	maxWaiting = 1 << 24
)

// A cell is a column that waits for the same one of the other profile.
type cell struct {
	cellKey
	value float32 // max_abs; negated for a bound, and NaN if it has NaN or inf
}

type cellKey struct {
	ChunkID
	position int32
	slot     int32 // an input's expert or head, or None
	patch    int32 // or None
}

func (c cell) compare(o cell) int {
	return cmp.Or(c.ChunkID.compare(o.ChunkID), cmp.Compare(c.position, o.position),
		cmp.Compare(c.patch, o.patch), cmp.Compare(c.slot, o.slot))
}

// A parcel is consecutive columns of one profile.
type parcel struct {
	cells []cell
	runs  []parcelRun
	open  ChunkID // the first chunk that may have more columns to come
}

type parcelRun struct {
	queue *queue
	cells int
}

// A queue has the waiting columns of one Change, old and new.
type queue struct {
	*Change
	cells [2][]cell
}

// A pairing reads two profiles side by side. Both are in the order of their
// chunks, but within one, builds order sites differently, and -ub and -np cut batches
// differently, so a column waits until its partner comes or no longer can.
type pairing struct {
	limit   float64
	queues  []*queue
	waiting [2]int
	at      [2]ChunkID // how far each profile has been read
}

func (d *Diff) pairColumns(ctx context.Context, before, after *Profile) error {
	pr := &pairing{limit: d.Ratio, at: [2]ChunkID{everything.First, everything.First}}
	byName := map[seriesName]*queue{}
	for _, c := range d.Changes {
		q := &queue{Change: c}
		pr.queues = append(pr.queues, q)
		byName[c.name()] = q
	}
	group, ctx := errgroup.WithContext(ctx)
	var parcels [2]chan parcel
	for side, p := range []*Profile{before, after} {
		parcels[side] = make(chan parcel, 2)
		group.Go(func() error {
			defer close(parcels[side])
			return p.sendCells(ctx, byName, parcels[side])
		})
	}
	group.Go(func() error {
		if !pr.run(parcels) {
			return fmt.Errorf("cannot pair the columns of %s and %s: more than %d are out of step; "+
				"profile both with the same -ub and -np, or give --extremes",
				before.path, after.path, maxWaiting)
		}
		return nil
	})
	return group.Wait()
}

func (p *Profile) sendCells(ctx context.Context, queues map[seriesName]*queue, out chan<- parcel) error {
	var next parcel
	order := p.newChunkOrder()
	send := func() error {
		next.open = order.firstOpen
		select {
		case out <- next:
			next = parcel{cells: make([]cell, 0, parcelCells+parcelCells/8)}
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	err := p.Scan(ctx, func(b *Block) error {
		if err := order.see(b.chunkID()); err != nil {
			return err
		}
		if q := queues[seriesName{p.Run.Sites[b.Site].Name, b.Kind}]; q != nil && b.Phase != PhaseWarmup {
			before := len(next.cells)
			next.cells = appendCells(next.cells, b)
			next.runs = append(next.runs, parcelRun{q, len(next.cells) - before})
		}
		if len(next.cells) < parcelCells {
			return nil
		}
		return send()
	})
	if err != nil || len(next.cells) == 0 {
		return err
	}
	return send()
}

func appendCells(cells []cell, b *Block) []cell {
	slots := b.Expert
	if slots == nil {
		slots = b.Head
	}
	if b.Kind != Input {
		slots = nil // one row stands for the token, whichever head or expert was worst
	}
	for i, v := range b.MaxAbs {
		sameToken := i > 0 && b.Position[i] == b.Position[i-1] && (b.Patch == nil || b.Patch[i] == b.Patch[i-1])
		if b.Kind.HasLowerEdge() && b.Kind != Input && sameToken && v < F16Min {
			continue // a second row, for the token's smallest head
		}
		c := cell{cellKey{b.chunkID(), b.Position[i], None, None}, v}
		if b.Patch != nil {
			c.patch = b.Patch[i]
		}
		if slots != nil {
			c.slot = slots[i]
		}
		if b.Nonfinite[i] > 0 {
			c.value = float32(math.NaN())
		} else if b.Bound {
			c.value = -v
		}
		cells = append(cells, c)
	}
	return cells
}

// run reports whether it got to the end within maxWaiting.
func (pr *pairing) run(parcels [2]chan parcel) bool {
	for due := settleCells; parcels[0] != nil || parcels[1] != nil; {
		// The side with fewer columns waiting is the one that is behind.
		side := 0
		if parcels[0] == nil || parcels[1] != nil && pr.waiting[1] < pr.waiting[0] {
			side = 1
		}
		if next, ok := <-parcels[side]; ok {
			pr.add(side, next)
		} else {
			parcels[side] = nil
			pr.at[side] = everything.Last
		}
		if pr.waiting[0]+pr.waiting[1] >= due {
			pr.settle()
			left := pr.waiting[0] + pr.waiting[1]
			if left > maxWaiting {
				return false
			}
			due = max(settleCells, left+left/2)
		}
	}
	pr.settle()
	return true
}

// add pairs what comes in the same order on both sides, which is nearly all.
func (pr *pairing) add(side int, next parcel) {
	pr.at[side] = next.open
	for _, run := range next.runs {
		q := run.queue
		cells := next.cells[:run.cells]
		next.cells = next.cells[run.cells:]
		others := q.cells[1-side]
		most := min(len(cells), len(others))
		if len(q.cells[side]) > 0 { // earlier ones still wait
			most = 0
		}
		n := 0
		for ; n < most && cells[n].cellKey == others[n].cellKey; n++ {
			if side == 0 {
				q.pair(cells[n], others[n], pr.limit)
			} else {
				q.pair(others[n], cells[n], pr.limit)
			}
		}
		q.cells[1-side] = others[n:]
		if n == len(others) {
			q.cells[1-side] = nil // thousands of empty queues would hold on to their memory
		}
		q.cells[side] = append(q.cells[side], cells[n:]...)
		pr.waiting[side] += len(cells) - n
		pr.waiting[1-side] -= n
	}
}

// settle pairs what came in another order, and gives up on the columns of
// chunks that the other profile has left behind.
func (pr *pairing) settle() {
	pr.waiting = [2]int{}
	for _, q := range pr.queues {
		if len(q.cells[0]) > 0 && len(q.cells[1]) > 0 {
			q.pairSorted(pr.limit)
		}
		for side, cells := range q.cells {
			late := 0
			for late < len(cells) && cells[late].ChunkID.compare(pr.at[1-side]) < 0 {
				late++
			}
			q.cells[side] = cells[late:]
			if late == len(cells) {
				q.cells[side] = nil
			}
			q.Unpaired[side] += int64(late)
			pr.waiting[side] += len(cells) - late
		}
	}
}

func (q *queue) pairSorted(limit float64) {
	a, b := q.cells[0], q.cells[1]
	// Columns that have no token share a key, and are paired in their order.
	slices.SortStableFunc(a, cell.compare)
	slices.SortStableFunc(b, cell.compare)
	leftA, leftB := a[:0], b[:0]
	for len(a) > 0 && len(b) > 0 {
		switch order := a[0].compare(b[0]); {
		case order < 0:
			leftA = append(leftA, a[0])
			a = a[1:]
		case order > 0:
			leftB = append(leftB, b[0])
			b = b[1:]
		default:
			q.pair(a[0], b[0], limit)
			a, b = a[1:], b[1:]
		}
	}
	q.cells = [2][]cell{append(leftA, a...), append(leftB, b...)}
}

func (c *Change) pair(a, b cell, limit float64) {
	x := float64(a.value)
	y := float64(b.value)
	switch {
	case math.IsNaN(x) || math.IsNaN(y): // Nonfinite has them
	case math.Signbit(x) != math.Signbit(y):
		c.Mixed++
	case c.count(float32(math.Abs(x)), float32(math.Abs(y)), limit):
		c.Old = a.column(c.Site)
		c.New = b.column(c.Site)
	}
}

func (c cell) column(site *Site) *Column {
	v := float64(c.value)
	column := &Column{
		Site: site, Prompt: c.Prompt, Position: c.position, Expert: None, Head: c.slot, MaxAbs: float32(math.Abs(v)),
		Bound: math.Signbit(v),
	}
	if site.Experts > 0 {
		column.Expert, column.Head = c.slot, None
	}
	return column
}
