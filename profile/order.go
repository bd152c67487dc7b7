package profile

import (
	"fmt"
	"slices"
)

// A chunkOrder follows a profile's chunks as its rows go by. They come in order, except that the rows of
// chunks which shared a batch take turns.
type chunkOrder struct {
	path      string
	together  int       // the most that can
	recent    []ChunkID // the last so many, in order
	firstOpen ChunkID   // no chunk before it has rows to come
}

func (p *Profile) newChunkOrder() *chunkOrder {
	return &chunkOrder{path: p.path, together: max(1, p.Run.Settings.Parallel), firstOpen: everything.First}
}

// see takes the chunk of the next rows. It returns an error if that should have ended.
func (o *chunkOrder) see(c ChunkID) error {
	if c.compare(o.firstOpen) < 0 {
		return fmt.Errorf("the rows of %s were put in another order; use the file as rangeprof wrote it", o.path)
	}
	at, known := slices.BinarySearchFunc(o.recent, c, ChunkID.compare)
	if known {
		return nil
	}
	o.recent = slices.Insert(o.recent, at, c)
	if len(o.recent) >= o.together {
		o.recent = o.recent[len(o.recent)-o.together:]
		o.firstOpen = o.recent[0]
	}
	return nil
}
