package rescale

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/outfile"
)

// spareBytes is the room that a copy needs beyond the original's size, for new metadata and the disk's own records.
const spareBytes = 1 << 20

// A Draft is a whole model that has no name yet. It lasts until Commit or Discard, or the end of the process.
type Draft struct {
	names []string
	files []*outfile.Draft
	path  string
	links *outfile.TempFolder // for a split model
}

// CheckOutput refuses, before any work is done, an out that Write would refuse: a name that is taken, a folder
// that takes no new file, or a disk without room. A split model's shards get their numbers added to out.
func CheckOutput(m *gguf.Model, out string) error {
	d, err := newDraft(m, out)
	if err != nil {
		return err
	}
	d.Discard()
	return nil
}

func newDraft(m *gguf.Model, out string) (*Draft, error) {
	d := &Draft{names: m.PathsOfCopy(out)}
	if err := d.create(m, out); err != nil {
		d.Discard()
		return nil, err
	}
	return d, nil
}

func (d *Draft) create(m *gguf.Model, out string) error {
	info, err := os.Stat(out)
	_, base := filepath.Split(out)
	if base == "" || err == nil && info.IsDir() {
		return fmt.Errorf("%q is not the name of a file; give one such as fixed.gguf", out)
	}
	for shard, name := range d.names {
		// No more people can read the copy than can read the original.
		file, err := outfile.NewDraft(name, m.FileInfo(shard).Mode()&0o666|0o600)
		if errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("%s: %w", name, err)
		}
		if err != nil {
			return fmt.Errorf("%s: %w; name a file in a folder that can be written to", name, err)
		}
		d.files = append(d.files, file)
	}
	needed := m.Size() + spareBytes
	free, known := d.files[0].FreeBytes()
	if known && free < needed {
		return fmt.Errorf("%s: the model needs %d MiB, and that disk has %d MiB free; make room, or name another disk",
			out, (needed-1)>>20+1, free>>20)
	}
	d.path = d.files[0].Name()
	if len(d.files) == 1 {
		return nil
	}
	if err := d.linkShards(); err != nil {
		return fmt.Errorf("%s: linking its shards from a temporary folder: %w; set TMPDIR to another", out, err)
	}
	return nil
}

// linkShards gives the shards the names by which llama.cpp finds one from another.
// The links are not beside the output, whose disk may have none.
func (d *Draft) linkShards() (err error) {
	if d.links, err = outfile.NewTempFolder(os.TempDir()); err != nil {
		return err
	}
	stem := d.links.Path("draft")
	d.path = gguf.ShardPath(stem, 0, len(d.files))
	for shard, file := range d.files {
		if err := os.Symlink(file.Name(), gguf.ShardPath(stem, shard, len(d.files))); err != nil {
			return err
		}
	}
	return nil
}

// Path returns what gguf.Open and llama.cpp can load, in this process or another. It may be a link
// that only the kernel can follow, so it must not be resolved.
func (d *Draft) Path() string { return d.path }

// Commit syncs the files, gives them their names and returns those. It replaces nothing, and
// names all of them or none. Either way the draft is gone afterwards.
func (d *Draft) Commit() ([]string, error) {
	defer d.Discard()
	// With all of the waiting done first, the names appear together.
	for shard, file := range d.files {
		if err := file.Sync(); err != nil {
			return nil, fmt.Errorf("%s: %w", d.names[shard], outfile.Cause(err))
		}
	}
	// The shard that an engine loads comes last.
	for shard, file := range slices.Backward(d.files) {
		if err := file.Publish(); err != nil {
			for _, name := range d.names[shard+1:] {
				_ = os.Remove(name) // the first error is the one to tell
			}
			return nil, fmt.Errorf("%s: %w", d.names[shard], err)
		}
	}
	return d.names, nil
}

// Discard deletes the draft. After Commit it does nothing.
func (d *Draft) Discard() {
	for _, file := range d.files {
		file.Discard()
	}
	if d.links != nil {
		d.links.Remove()
	}
}
