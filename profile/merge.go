package profile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
)

// A Merger joins the shards of one run into the profile that a single run would
// have given. It holds one of their files open at a time.
type Merger struct {
	// Run is the facts of the result. Its Shards is empty if none is missing.
	Run Run

	pieces []piece // in the order of their chunks
	sites  map[string]int
	// peaks has the tokens whose text a run keeps: where each role's input was
	// largest, and each other kind.
	peaks map[[2]string]peak
}

// A piece is one shard, and the file that holds it, perhaps among others.
type piece struct {
	Shard
	path string
}

type peak struct {
	value            float32
	prompt, position int32
}

// everything is the shard of a profile that is no shard.
var everything = Shard{Index: 1, Of: 1, First: ChunkID{None, None}, Last: ChunkID{math.MaxInt32, math.MaxInt32}}

// NewMerger reads the facts of the profiles at paths. It refuses a repeated
// shard, and profiles that are not of one model, corpus, chunking and engine.
func NewMerger(paths []string) (*Merger, error) {
	m := &Merger{peaks: map[[2]string]peak{}}
	if err := m.findPieces(paths); err != nil {
		return nil, err
	}
	// Facts are added in the order of the shards, which is that of a single run.
	added := map[string]bool{}
	for _, p := range m.pieces {
		if added[p.path] {
			continue
		}
		run, err := readFacts(p.path)
		if err != nil {
			return nil, err
		}
		if len(added) == 0 {
			m.Run = withoutParts(run)
		}
		if err := sameSites(&m.Run, &run); err != nil {
			return nil, cannotMerge(p.path, m.pieces[0].path, "%w", err)
		}
		m.Run.addFile(&run, p.Shard)
		added[p.path] = true
	}
	m.sites = m.Run.siteIndex()
	if len(m.pieces) < m.pieces[0].Of {
		for _, p := range m.pieces {
			m.Run.Shards = append(m.Run.Shards, p.Shard)
		}
	}
	return m, nil
}

func cannotMerge(path, other, format string, args ...any) error {
	return fmt.Errorf("cannot merge %s with %s: %w", path, other, fmt.Errorf(format, args...))
}

func readFacts(path string) (Run, error) {
	p, err := Open(path)
	if err != nil {
		return Run{}, err
	}
	return p.Run, p.Close()
}

func (m *Merger) findPieces(paths []string) error {
	if len(paths) == 0 {
		return errors.New("there is no profile to merge")
	}
	var first Run
	for i, path := range paths {
		run, err := readFacts(path)
		if err != nil {
			return err
		}
		if i == 0 {
			first = run
		}
		if run.Format != first.Format {
			return cannotMerge(path, paths[0],
				"it is in profile format %d, not %d; make every shard with one rangeprof", run.Format, first.Format)
		}
		if err := sameRun(&first, &run); err != nil {
			return cannotMerge(path, paths[0],
				"%w; merge joins the shards of one run, and report takes any profiles together", err)
		}
		if err := run.checkShards(); err != nil {
			return fmt.Errorf("cannot merge %s: %w; profile it again", path, err)
		}
		for _, s := range run.shards() {
			m.pieces = append(m.pieces, piece{s, path})
		}
	}
	slices.SortStableFunc(m.pieces, func(a, b piece) int { return cmp.Compare(a.Index, b.Index) })
	for i, p := range m.pieces[1:] {
		before := m.pieces[i]
		switch {
		case p.Of == 1:
			return cannotMerge(p.path, before.path,
				"each is the whole run, so every column would count twice; split a run with --shard I/N")
		case p.Index == before.Index:
			return cannotMerge(p.path, before.path,
				"both hold shard %s; name each shard once", p.Shard)
		case p.First.compare(before.Last) <= 0:
			return cannotMerge(p.path, before.path,
				"shards %s and %s have chunks in common; profile them again", p.Shard, before.Shard)
		}
	}
	return nil
}

func (r *Run) shards() []Shard {
	if len(r.Shards) == 0 {
		return []Shard{everything}
	}
	return r.Shards
}

// checkShards checks a run against the shards that it claims to be.
func (r *Run) checkShards() error {
	chunks := 0
	for _, s := range r.Shards {
		if s.Index < 1 || s.Index > s.Of || s.Of != r.Shards[0].Of || s.Plan != r.Shards[0].Plan {
			return fmt.Errorf("its shard %s is not valid", s)
		}
		chunks += s.Chunks
	}
	// A run that stopped at once may not have planned any.
	if len(r.Shards) > 0 && r.ChunksPlanned != chunks && r.Stopped == "" {
		return fmt.Errorf("it planned %d chunks where its shards have %d", r.ChunksPlanned, chunks)
	}
	return nil
}

// Lacks reports whether path is a profile with a shard that the result will not
// have. A shell turns "-o shard-*.arrow" into a request to overwrite one.
func (m *Merger) Lacks(path string) bool {
	run, err := readFacts(path)
	return err == nil && slices.ContainsFunc(run.Shards, func(s Shard) bool {
		return !slices.ContainsFunc(m.pieces, func(p piece) bool { return p.Shard == s })
	})
}

// Write copies every column to w and seals it.
func (m *Merger) Write(ctx context.Context, w *Writer) error {
	if err := w.Update(m.Run); err != nil {
		return err
	}
	for pieces := m.pieces; len(pieces) > 0; {
		n := 1
		for n < len(pieces) && pieces[n].path == pieces[0].path {
			n++
		}
		if err := m.copy(ctx, w, pieces[0].path, pieces[0].First, pieces[n-1].Last); err != nil {
			return err
		}
		pieces = pieces[n:]
	}
	m.Run.Excerpts = m.peakExcerpts()
	if err := w.Update(m.Run); err != nil {
		return err
	}
	return w.Seal()
}

// copy copies the columns of a file's chunks from first to last.
func (m *Merger) copy(ctx context.Context, w *Writer, path string, first, last ChunkID) error {
	p, err := Open(path)
	if err != nil {
		return err
	}
	defer p.Close()
	return p.Scan(ctx, func(b *Block) error {
		id := b.chunkID()
		site := &p.Run.Sites[b.Site]
		index, known := m.sites[site.Name]
		switch {
		case !known:
			return fmt.Errorf("cannot merge %s: it changed while it was read", path)
		case !slices.ContainsFunc(p.Run.shards(), id.isIn):
			return fmt.Errorf(
				"cannot merge %s: it has chunk %d of prompt %d, which is another shard's; profile it again",
				path, id.Chunk, id.Prompt)
		case !id.isIn(Shard{First: first, Last: last}):
			return nil
		}
		m.notePeak(site.Role, b)
		b.Site = index
		return w.Append(b)
	})
}

func (m *Merger) notePeak(role string, b *Block) {
	if b.Kind != Input {
		role = ""
	}
	key := [2]string{string(b.Kind), role}
	best := m.peaks[key]
	for i, v := range b.MaxAbs {
		if v > best.value && b.Position[i] != None && !b.Bound {
			best = peak{v, b.Prompt, b.Position[i]}
		}
	}
	m.peaks[key] = best
}

// peakExcerpts drops the tokens that were a peak only within their shard. A
// thousand shards would otherwise give away a good part of the corpus.
func (m *Merger) peakExcerpts() []Excerpt {
	wanted := map[[2]int32]bool{}
	for _, p := range m.peaks {
		if p.value > 0 {
			wanted[[2]int32{p.prompt, p.position}] = true
		}
	}
	for _, f := range m.Run.Faults {
		wanted[[2]int32{f.Prompt, f.Position}] = true
	}
	unwanted := func(e Excerpt) bool { return !wanted[[2]int32{e.Prompt, e.Position}] }
	return slices.DeleteFunc(slices.Clone(m.Run.Excerpts), unwanted)
}
