package rescale

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/outfile"
)

// Edits are all that sets a new model apart from its original.
type Edits struct {
	Changes  []Change     // they may not overlap, and each must be within its span's Room
	Metadata []gguf.Entry // each replaces its key's value, which has the same type, or is appended
}

// copyStep is how many untouched bytes are copied between reports of progress.
const copyStep = 32 << 20

// Write streams an edited copy of the model into a Draft that is to be called out. Progress, which may be nil,
// is told how many of the original's bytes are done.
func Write(ctx context.Context, m *gguf.Model, out string, e Edits, progress func(done, total int64)) (*Draft, error) {
	splices, err := m.MetadataSplices(e.Metadata)
	if err != nil {
		return nil, err
	}
	changes, err := locateChanges(m, e.Changes)
	if err != nil {
		return nil, err
	}
	d, err := newDraft(m, out)
	if err != nil {
		return nil, err
	}
	w := &writer{buffer: make([]byte, bufferSize), scalers: scalers{}, total: m.Size(), progress: progress}
	for shard, path := range m.Files {
		w.name = d.names[shard]
		w.target = newWriteBehind(d.files[shard].File)
		err = w.writeShard(ctx, path, m.FileInfo(shard).Size(), splices, changes[shard])
		if late := w.target.close(); err == nil && late != nil {
			err = w.failed(late)
		}
		if err != nil {
			break
		}
		splices = nil // llama.cpp reads the metadata of the first shard alone
	}
	// A change in the original explains whatever else went wrong.
	if err := cmp.Or(m.CheckUnchanged(), err); err != nil {
		d.Discard()
		return nil, err
	}
	return d, nil
}

// A locatedChange is a Change in its file.
type locatedChange struct {
	place
	exponent int
}

func (c locatedChange) start() int64 { return c.tensor.Offset + c.from }
func (c locatedChange) end() int64   { return c.tensor.Offset + c.to }

// locateChanges returns each shard's changes in the file's order.
func locateChanges(m *gguf.Model, changes []Change) ([][]locatedChange, error) {
	shards := make([][]locatedChange, len(m.Files))
	for _, c := range changes {
		if c.Exponent == 0 || c.From == c.To {
			continue
		}
		p, err := locate(m, c.Span)
		if err != nil {
			return nil, err
		}
		shards[p.tensor.Shard] = append(shards[p.tensor.Shard], locatedChange{p, c.Exponent})
	}
	for shard, located := range shards {
		slices.SortFunc(located, func(a, b locatedChange) int { return cmp.Compare(a.start(), b.start()) })
		for i := 1; i < len(located); i++ {
			if located[i].start() < located[i-1].end() {
				return nil, fmt.Errorf("%s: two changes overlap in tensor %q", m.Files[shard], located[i].tensor.Name)
			}
		}
	}
	return shards, nil
}

// A writer goes once through each file of the original.
type writer struct {
	source   *os.File
	target   *writeBehind
	name     string // that target is to get
	position int64  // in source
	buffer   []byte
	scalers  scalers

	done, total int64
	progress    func(done, total int64)
}

func (w *writer) writeShard(
	ctx context.Context, path string, size int64, splices []gguf.Splice, changes []locatedChange,
) (err error) {
	if w.source, err = os.Open(path); err != nil {
		return err
	}
	defer w.source.Close()
	w.position = 0
	for _, s := range splices {
		if err := w.splice(ctx, s); err != nil {
			return err
		}
	}
	for _, c := range changes {
		if err := w.rescale(ctx, c); err != nil {
			return err
		}
	}
	return w.copyUpTo(ctx, size)
}

func (w *writer) copyUpTo(ctx context.Context, end int64) error {
	for w.position < end && ctx.Err() == nil {
		n := min(copyStep, end-w.position)
		if err := w.target.copyFrom(w.source, n); err != nil {
			return w.failed(err)
		}
		w.advance(n)
	}
	return ctx.Err()
}

func (w *writer) splice(ctx context.Context, s gguf.Splice) error {
	if err := w.copyUpTo(ctx, s.From); err != nil {
		return err
	}
	if _, err := w.source.Seek(s.To, io.SeekStart); err != nil {
		return err
	}
	if err := w.target.write(s.Data); err != nil {
		return w.failed(err)
	}
	w.advance(s.To - s.From)
	return nil
}

func (w *writer) rescale(ctx context.Context, c locatedChange) error {
	if err := w.copyUpTo(ctx, c.start()); err != nil {
		return err
	}
	s := w.scalers.get(c.layout, c.exponent)
	for w.position < c.end() && ctx.Err() == nil {
		blocks := w.buffer[:min(c.step(), c.end()-w.position)]
		if _, err := io.ReadFull(w.source, blocks); err != nil {
			return w.failed(err)
		}
		if !s.apply(blocks) {
			return fmt.Errorf("%s: tensor %q has no room for a factor of 2^%d",
				w.source.Name(), c.tensor.Name, c.exponent)
		}
		if err := w.target.write(blocks); err != nil {
			return w.failed(err)
		}
		w.advance(int64(len(blocks)))
	}
	return ctx.Err()
}

func (w *writer) advance(n int64) {
	w.position += n
	w.done += n
	if w.progress != nil {
		w.progress(w.done, w.total)
	}
}

// failed names both files, since the error may be about either.
func (w *writer) failed(err error) error {
	return fmt.Errorf("%s: copying %s there: %w; check the disks and their room, and run again",
		w.name, w.source.Name(), outfile.Cause(err))
}
