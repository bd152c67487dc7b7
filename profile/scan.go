package profile

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

const (
	maxWorkers = 8
	// rowsInHand bounds the rows that the workers of a pass hold together, at
	// up to 60 bytes each.
	rowsInHand = arrowfile.MaxRows
)

// A series is the columns of one kind at one site, as an index into a slice
// that has len(Kinds) elements for each site.
type series int

func seriesOf(site, kind int) series { return series(site*len(Kinds) + kind) }
func (s series) site() int           { return int(s) / len(Kinds) }
func (s series) kind() Kind          { return Kinds[int(s)%len(Kinds)] }

func (p *Profile) seriesCount() int { return len(p.Run.Sites) * len(Kinds) }

// A page is the fields of one record batch that a pass asked for.
type page struct {
	batch int
	fieldValues
}

// A pass is one reading of the rows.
type pass struct {
	fields  []field // what to decode besides kind and site
	verify  bool    // check checksums, values and the digest, which one pass has to do
	workers int     // 0 for p.workers(); with 1, rows come in the file's order
	warmup  bool    // visit the rows of warm-up batches too
	only    func(batch int) bool
	visit   visitor
}

// A visitor is shown rows from..to of a page, which are all of one series.
// Each worker sees its rows in the file's order.
type visitor func(worker int, pg *page, s series, from, to int) error

func (p *Profile) workers() int {
	return max(1, min(runtime.GOMAXPROCS(0), maxWorkers, len(p.batches), rowsInHand/max(1, p.largest)))
}

// sweep makes a pass and returns how many rows it saw of each series.
func (p *Profile) sweep(ctx context.Context, ps pass) ([]int64, error) {
	if ps.workers == 0 {
		ps.workers = p.workers()
	}
	// A spool's count can lag behind its rows, but it names a program from the start.
	if ps.warmup = ps.warmup || p.Run.Program == nil && p.Run.WarmupTokens == 0; !ps.warmup {
		ps.fields = append(slices.Clip(ps.fields), fieldPhase)
	}
	if p.hashes(ps) {
		ps.fields = nil
		for f := fieldSite + 1; f < fieldCount; f++ {
			ps.fields = append(ps.fields, f)
		}
	}
	var rowsHash atomic.Uint64
	counts := make([][]int64, ps.workers)
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for worker := range ps.workers {
		counts[worker] = make([]int64, p.seriesCount())
		group.Go(func() error {
			hash, err := p.work(ctx, ps, worker, &next, counts[worker])
			rowsHash.Add(hash)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, other := range counts[1:] {
		addTo(counts[0], other)
	}
	if p.hashes(ps) && hexadecimal(rowsHash.Load()) != p.digest.Rows {
		// The counts can say where.
		return nil, cmp.Or(p.checkCounts(counts[0]), errRowsAltered)
	}
	return counts[0], nil
}

// hashes reports whether a pass has to hold every field of every row to the digest.
func (p *Profile) hashes(ps pass) bool { return ps.verify && p.rewritten }

// work is one worker's part of a pass: it takes the next batch until none is left.
func (p *Profile) work(ctx context.Context, ps pass, worker int, next *atomic.Int64, counts []int64) (uint64, error) {
	decoder, err := arrowfile.NewDecoder(p.file)
	if err != nil {
		return 0, err
	}
	var pg page
	var rowsHash uint64
	for {
		pg.batch = int(next.Add(1) - 1)
		if pg.batch >= len(p.batches) {
			return rowsHash, nil
		}
		if err := context.Cause(ctx); err != nil {
			return 0, err
		}
		if ps.only != nil && !ps.only(pg.batch) {
			continue
		}
		if err := p.load(decoder, &pg, ps); err != nil {
			return 0, err
		}
		if err := p.split(&pg, ps, worker, counts); err != nil {
			return 0, err
		}
		if p.hashes(ps) {
			hash, err := p.hashPage(&pg)
			if err != nil {
				return 0, err
			}
			rowsHash += hash
		}
	}
}

func addTo(sums, terms []int64) {
	for i, n := range terms {
		sums[i] += n
	}
}

func (p *Profile) load(decoder *arrowfile.Decoder, pg *page, ps pass) error {
	if _, err := decoder.Select(p.batches[pg.batch]); err != nil {
		return err
	}
	if ps.verify {
		if err := decoder.Verify(); err != nil {
			return err
		}
	}
	for _, f := range append([]field{fieldKind, fieldSite}, ps.fields...) {
		var err error
		switch f {
		case fieldMaxAbs:
			pg.maxAbs, err = decoder.Floats(&p.fields[f], pg.maxAbs)
		case fieldRMS:
			pg.rms, err = decoder.Floats(&p.fields[f], pg.rms)
		case fieldBound:
			pg.ints[f], err = decoder.Bools(&p.fields[f], pg.ints[f])
		default:
			pg.ints[f], err = decoder.Ints(&p.fields[f], pg.ints[f])
		}
		if err != nil {
			return err
		}
	}
	if ps.verify {
		if err := checkValues(pg.maxAbs, pg.ints[fieldNonfinite]); err != nil {
			return damaged("%v", err)
		}
	}
	return nil
}

// split cuts a page wherever the series changes, and visits the pieces.
func (p *Profile) split(pg *page, ps pass, worker int, counts []int64) error {
	for from, to := 0, 0; from < len(pg.ints[fieldSite]); from = to {
		to = pg.agree(from, len(pg.ints[fieldSite]), fieldSite, fieldKind)
		hidden := false
		if !ps.warmup {
			to = pg.agree(from, to, fieldPhase)
			phase, err := p.lookup(pg, fieldPhase, from)
			if err != nil {
				return err
			}
			hidden = Phases[phase] == PhaseWarmup
		}
		site, err := p.lookup(pg, fieldSite, from)
		if err != nil {
			return err
		}
		kind, err := p.lookup(pg, fieldKind, from)
		if err != nil {
			return err
		}
		s := seriesOf(site, kind)
		counts[s] += int64(to - from)
		if ps.visit == nil || hidden {
			continue
		}
		if err := ps.visit(worker, pg, s, from, to); err != nil {
			return err
		}
	}
	return nil
}

// agree returns where the rows stop agreeing with row from in the given
// fields, at most at limit. It looks ahead in doubling steps, so that a field
// that seldom changes costs no more than the rows returned.
func (pg *page) agree(from, limit int, fields ...field) int {
	end := from + 1
	for step := 8; end < limit; step *= 2 {
		reach := min(limit, end+step)
		for _, f := range fields {
			first := pg.ints[f][from]
			for i, v := range pg.ints[f][end:reach] {
				if v != first {
					reach = end + i
					limit = reach
					break
				}
			}
		}
		end = reach
	}
	return end
}

// lookup returns what a row of a dictionary field means.
func (p *Profile) lookup(pg *page, f field, row int) (int, error) {
	index := pg.ints[f][row]
	if index < 0 || int(index) >= len(p.meaning[f]) {
		return 0, damaged("a row has no %s", schema[f].name)
	}
	if p.meaning[f][index] == None {
		return 0, damaged("a row has the unknown %s %q", schema[f].name, p.fields[f].Values[index])
	}
	return int(p.meaning[f][index]), nil
}

// checkCounts holds what a whole pass saw to each site's Columns.
func (p *Profile) checkCounts(counts []int64) error {
	for i, rows := range counts {
		site, kind := &p.Run.Sites[series(i).site()], series(i).kind()
		if rows != site.Columns[kind] {
			return miscounted(fmt.Sprintf("the %s of %q", kind, site.Name), rows, site.Columns[kind])
		}
	}
	return nil
}

// Scan shows visit every column, in the order written. A Block is valid until
// visit returns, and Blocks may be cut or joined otherwise than they were
// appended. Scan can find damage at the very end, so nothing that visit saw
// counts unless Scan returns nil. An error of visit's is returned as it is.
func (p *Profile) Scan(ctx context.Context, visit func(*Block) error) error {
	var stopped error
	counts, err := p.sweep(ctx, pass{
		fields: []field{
			fieldPhase, fieldExpert, fieldHead, fieldPrompt, fieldChunk,
			fieldPosition, fieldToken, fieldMaxAbs, fieldRMS, fieldNonfinite, fieldBound,
		},
		verify:  true,
		warmup:  true,
		workers: 1,
		visit: func(_ int, pg *page, s series, from, limit int) error {
			for to := 0; from < limit && stopped == nil; from = to {
				to = pg.agree(from, limit, fieldChunk, fieldPrompt, fieldPhase, fieldBound)
				phase, err := p.lookup(pg, fieldPhase, from)
				if err != nil {
					return err
				}
				stopped = visit(pg.block(s, Phases[phase], from, to))
			}
			return stopped
		},
	})
	if stopped != nil {
		return stopped
	}
	if err == nil {
		err = p.checkCounts(counts)
	}
	if err != nil {
		return p.explain(err)
	}
	return nil
}

func (pg *page) block(s series, phase Phase, from, to int) *Block {
	b := &Block{
		Site: s.site(), Kind: s.kind(), Phase: phase,
		Prompt: pg.ints[fieldPrompt][from], Chunk: pg.ints[fieldChunk][from], Bound: pg.ints[fieldBound][from] != 0,
		MaxAbs: pg.maxAbs[from:to:to], RMS: pg.rms[from:to:to],
	}
	for f, values := range b.ints() {
		if values != nil {
			*values = pg.ints[f][from:to:to]
		}
	}
	for _, optional := range []*[]int32{&b.Token, &b.Expert, &b.Head} {
		if slices.Max(*optional) == None {
			*optional = nil
		}
	}
	return b
}
