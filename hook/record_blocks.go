//go:build cgo

package hook

import "github.com/rangeprof/rangeprof/profile"

// A blockBuilder turns measurements into blocks. Their rows lie end to end, in memory that reset uses again.
type blockBuilder struct {
	keepTokens       bool
	blocks           []profile.Block
	measured, bounds rowStore
}

// A rowStore has a list for each of a block's slices.
type rowStore struct {
	position, token, expert, head, patch, nonfinite list[int32]
	maxAbs, rms                                     list[float32]
}

// A list is values, of which the first are in blocks already.
type list[T any] struct {
	values []T
	taken  int
}

func (l *list[T]) add(v T) { l.values = append(l.values, v) }

// take returns the values that are in no block yet, or nil.
func (l *list[T]) take() []T {
	rest := l.values[l.taken:]
	l.taken = len(l.values)
	if len(rest) == 0 {
		return nil
	}
	return rest
}

func (l *list[T]) reset() { *l = list[T]{values: l.values[:0]} }

// add builds a measurement's blocks, and returns them. Each part of the batch has one of measured
// rows and one of bounds, unless it would be empty.
func (r *blockBuilder) add(site int, kind profile.Kind, t measurement) []profile.Block {
	before := len(r.blocks)
	part := 0
	endPart := func() {
		s := t.batch.part(part)
		b := profile.Block{Site: site, Kind: kind, Phase: t.batch.Phase, Prompt: s.Prompt, Chunk: s.Chunk}
		r.addBlock(b, &r.measured)
		b.Bound = true
		r.addBlock(b, &r.bounds)
	}
	t.eachRow(kind, func(row rowPlace) {
		if row.part != part {
			endPart()
			part = row.part
		}
		r.addRow(&t, row)
	})
	endPart()
	return r.blocks[before:]
}

func (r *blockBuilder) addRow(t *measurement, row rowPlace) {
	s := &r.measured
	if t.isBound(row) {
		s = &r.bounds
	}
	id, patch := int32(profile.None), int32(profile.None)
	if t.axis.dim != 0 {
		id = t.batch.Tokens[row.token]
		patch = t.batch.firstPatch + int32(row.token)
	}
	if t.batch.isImage {
		s.patch.add(patch)
	}
	expert, head := t.expertAndHead(row)
	if expert != profile.None {
		s.expert.add(expert)
	}
	if head != profile.None {
		s.head.add(head)
	}
	if r.keepTokens {
		s.token.add(id)
	}
	s.position.add(t.position(row))
	s.maxAbs.add(t.stats.MaxAbs[row.largest])
	s.rms.add(t.stats.RMS[row.largest])
	s.nonfinite.add(t.stats.Nonfinite[row.at])
}

// addBlock gives b the store's new rows, if it has any.
func (r *blockBuilder) addBlock(b profile.Block, s *rowStore) {
	b.MaxAbs = s.maxAbs.take()
	if b.MaxAbs == nil {
		return
	}
	b.RMS = s.rms.take()
	b.Nonfinite = s.nonfinite.take()
	b.Position = s.position.take()
	b.Token = s.token.take()
	b.Expert = s.expert.take()
	b.Head = s.head.take()
	b.Patch = s.patch.take()
	r.blocks = append(r.blocks, b)
}

// reset forgets the blocks.
func (r *blockBuilder) reset() {
	r.blocks = r.blocks[:0]
	for _, s := range []*rowStore{&r.measured, &r.bounds} {
		for _, l := range []*list[int32]{&s.position, &s.token, &s.expert, &s.head, &s.patch, &s.nonfinite} {
			l.reset()
		}
		s.maxAbs.reset()
		s.rms.reset()
	}
}
