package profile

import (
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
	// rowsInMemory bounds the rows that the workers of a pass hold together, at
	// up to 60 bytes each.
	rowsInMemory = arrowfile.MaxRows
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
	batch       int
	ints        [][]int32 // by field
	maxAbs, rms []float32 // those two fields of ints, as floats
}

func (pg *page) rows() int { return len(pg.ints[fieldSite]) }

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
	return max(1, min(runtime.GOMAXPROCS(0), maxWorkers, len(p.batches), rowsInMemory/max(1, p.largest)))
}

// sweep makes a pass and returns how many rows it saw of each series.
func (p *Profile) sweep(ctx context.Context, ps pass) ([]int64, error) {
	if ps.workers == 0 {
		ps.workers = p.workers()
	}
	// A spool's count can lag behind its rows, but it names a program from the start.
	if p.Run.Program == nil && p.Run.WarmupTokens == 0 {
		ps.warmup = true // there are none to leave out
	}
	needed := append([]field{fieldKind, fieldSite}, ps.fields...)
	if !ps.warmup {
		needed = append(needed, fieldPhase)
	}
	if p.hashes(ps) {
		needed = fieldsWhere(func(*fieldSpec) bool { return true })
	}
	slices.Sort(needed)
	ps.fields = slices.Compact(needed)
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
		if err := p.checkCounts(counts[0]); err != nil {
			return nil, err
		}
		return nil, edited("its rows do not match its digest")
	}
	return counts[0], nil
}

// hashes reports whether a pass has to check every field of every row against the digest.
func (p *Profile) hashes(ps pass) bool { return ps.verify && p.rewritten }

// work is one worker's part of a pass: it takes the next batch until none is left.
func (p *Profile) work(ctx context.Context, ps pass, worker int, next *atomic.Int64, counts []int64) (uint64, error) {
	decoder := arrowfile.NewDecoder(p.file)
	pg := page{ints: make([][]int32, len(schema))}
	var hasher rowHasher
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
			hash, err := p.hashPage(&hasher, &pg)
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
	if ps.verify && !p.staleChecksums {
		if err := decoder.Verify(); err != nil {
			return err
		}
	}
	for _, f := range ps.fields {
		values, err := decoder.Column(&p.fields[f], pg.ints[f])
		if err != nil {
			return err
		}
		pg.ints[f] = values
	}
	pg.maxAbs = reinterpret[float32](pg.ints[fieldMaxAbs])
	pg.rms = reinterpret[float32](pg.ints[fieldRMS])
	if ps.verify {
		if err := checkValues(pg.maxAbs, pg.ints[fieldNonfinite]); err != nil {
			return arrowfile.Damaged("%v", err)
		}
	}
	return nil
}

// split cuts a page wherever the series changes, and visits the pieces.
func (p *Profile) split(pg *page, ps pass, worker int, counts []int64) error {
	for from, to := 0, 0; from < pg.rows(); from = to {
		to = pg.agree(from, pg.rows(), fieldSite, fieldKind)
		hidden := false
		if !ps.warmup {
			to = pg.agree(from, to, fieldPhase)
			phase, err := p.lookup(pg, fieldPhase, from)
			if err != nil {
				return err
			}
			hidden = phases[phase] == PhaseWarmup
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
	meaning := p.meaning[f]
	if index < 0 || int(index) >= len(meaning) {
		return 0, arrowfile.Damaged("a row has no %s", schema[f].name)
	}
	if meaning[index] == None {
		return 0, arrowfile.Damaged("a row has the unknown %s %q", schema[f].name, p.fields[f].Values[index])
	}
	return int(meaning[index]), nil
}

// writtenValue returns a row's value as the Writer had it. A name is the index that
// the Writer gave it, whatever the file's dictionaries are now.
func (p *Profile) writtenValue(pg *page, f field, row int) (int32, error) {
	if schema[f].typ != arrowfile.Dictionary {
		return pg.ints[f][row], nil
	}
	index, err := p.lookup(pg, f, row)
	return int32(index), err
}

// checkCounts checks what a whole pass saw against each site's Columns.
func (p *Profile) checkCounts(counts []int64) error {
	for i, rows := range counts {
		site := &p.Run.Sites[series(i).site()]
		kind := series(i).kind()
		if rows != site.Columns[kind] {
			return miscounted(fmt.Sprintf("the %s of %q", kind, site.Name), rows, site.Columns[kind])
		}
	}
	return nil
}
