package profile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/apache/arrow/go/v17/arrow/ipc"

	"github.com/rangeprof/rangeprof/internal/outfile"
	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

// The next steps that errors give.
const (
	useOriginal = "use the file as rangeprof wrote it"
	useNewer    = "use a newer rangeprof"
)

// A Profile is an open profile or spool. Its methods may run concurrently.
type Profile struct {
	// Run is the profile's facts. For a spool, Stopped is never empty.
	Run Run

	path    string
	file    *os.File
	fields  []arrowfile.Field // by field
	batches []arrowfile.Span
	largest int // rows in the largest record batch
	// meaning takes an index into the file's dictionary of kinds, sites, roles or
	// phases to one into Kinds, Run.Sites, their roles or phases, or to None.
	meaning map[field][]int32

	digest *digest // nil for a spool, and for format 1 as it was released
	// staleChecksums says that another tool wrote the file, so that any checksums
	// in it were copied from bytes that it no longer has.
	staleChecksums bool
	// rewritten says that only decoding every field can check the rows against the digest.
	rewritten bool
}

// Open reads the facts of a profile, or of the spool of a run that was killed.
// Damage among the rows is found when they are read.
func Open(path string) (*Profile, error) {
	p := &Profile{path: path}
	if err := p.open(); err != nil {
		if p.file != nil {
			_ = p.file.Close() // it was only read
		}
		return nil, p.explain(err)
	}
	return p, nil
}

// Close releases the file.
func (p *Profile) Close() error { return p.file.Close() }

// explain names the file in an error, and the next step where it has none. It keeps nil.
func (p *Profile) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, arrowfile.ErrDamaged):
		return fmt.Errorf("%s is %w; copy it afresh or profile again", p.path, err)
	}
	return fmt.Errorf("cannot read %s: %w", p.path, outfile.Cause(err))
}

func (p *Profile) open() error {
	// Opening a pipe could wait for ever, so look first.
	info, err := os.Stat(p.path)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return errors.New("it is a folder; name the profiles in it")
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file; save the profile to one first")
	case info.Size() == 0:
		return errors.New("it is empty")
	}
	p.file, err = os.Open(p.path)
	if err != nil {
		return err
	}
	start, err := io.ReadAll(io.LimitReader(p.file, int64(len(spoolMagic))))
	switch {
	case err != nil:
		return err
	case strings.HasPrefix(spoolMagic, string(start)):
		return p.openSpool(info.Size())
	case bytes.HasPrefix(start, ipc.Magic):
		return p.openSealed(info.Size())
	case bytes.HasPrefix(start, []byte("GGUF")):
		return errors.New("it is a model, not a profile; make one with: rangeprof MODEL --prompt FILE")
	}
	return errors.New("it is not a profile, which is an Arrow IPC file that rangeprof wrote")
}

func (p *Profile) openSealed(size int64) error {
	footer, err := arrowfile.ReadFooter(p.file, size, metadataKey)
	if err != nil {
		return err
	}
	if footer.Metadata == nil {
		return errors.New("it is an Arrow file without rangeprof's schema metadata; " +
			"a tool that rewrites a profile must keep that")
	}
	p.Run, p.digest, err = decodeRun(footer.Metadata)
	if err != nil {
		return err
	}
	if err := p.Run.checkLimits(); err != nil {
		return err
	}
	if err := p.digest.checkFacts(footer.Metadata, &p.Run); err != nil {
		return err
	}
	if err := p.readFields(footer); err != nil {
		return err
	}
	p.batches = footer.Batches
	batches, err := p.index()
	if err != nil {
		return err
	}
	p.staleChecksums = !footer.Joined
	var rows, due int64
	var checksums []string
	for _, b := range batches {
		rows += int64(b.Rows)
		checksums = append(checksums, b.Checksum)
	}
	if p.digest != nil {
		p.rewritten = p.staleChecksums || p.digest.Batches != hashBatches(p.fields, checksums)
	}
	for _, s := range p.Run.Sites {
		for _, n := range s.Columns {
			due += n
		}
	}
	if rows != due {
		return miscounted("it", rows, due)
	}
	return nil
}

func (p *Profile) readFields(footer *arrowfile.Footer) error {
	have, err := footer.Fields()
	if err != nil {
		return err
	}
	var optional []string
	if p.digest != nil {
		optional = p.digest.Optional
	}
	p.fields, err = findFields(have, p.Run.Sites, optional)
	if err != nil {
		return err
	}
	return footer.ReadDictionaries(p.file, p.fields)
}

func miscounted(subject string, rows, due int64) error {
	return fmt.Errorf("%s has %d rows where the metadata counts %d, so it was filtered or edited; %s",
		subject, rows, due, useOriginal)
}

func (p *Profile) openSpool(size int64) (err error) {
	p.Run, p.batches, err = readSpool(p.file, size)
	if err != nil {
		return err
	}
	p.fields = writtenFields(p.Run.Sites)
	batches, err := p.index()
	if err != nil {
		return err
	}
	// A spool has no schema, but fields are only ever added at the end, so their number
	// says which it has.
	if len(batches) > 0 {
		for f := batches[0].Columns; f < len(schema); f++ {
			p.fields[f].Absent = schema[f].isOptional
		}
	}
	// Only sealing writes the counts down.
	counts, err := p.sweep(context.Background(), pass{verify: true})
	if err != nil {
		return err
	}
	for i := range p.Run.Sites {
		p.Run.Sites[i].Columns = byKind(counts[i*len(Kinds):][:len(Kinds)])
	}
	return p.Run.checkLimits()
}

// index fills in meaning and largest, and describes each record batch.
func (p *Profile) index() (batches []arrowfile.Batch, err error) {
	if err := p.matchDictionaries(); err != nil {
		return nil, err
	}
	decoder := arrowfile.NewDecoder(p.file)
	for _, span := range p.batches {
		b, err := decoder.Select(span)
		if err != nil {
			return nil, err
		}
		batches = append(batches, b)
		p.largest = max(p.largest, b.Rows)
	}
	return batches, nil
}

// matchDictionaries fills in meaning.
func (p *Profile) matchDictionaries() error {
	p.meaning = map[field][]int32{}
	for f, ours := range dictionaries(p.Run.Sites) {
		known := numbering{}
		for _, name := range ours {
			if _, added := known.number(name); !added {
				return arrowfile.Damaged("two sites are named %q", name)
			}
		}
		for _, name := range p.fields[f].Values {
			index, ok := known[name]
			if !ok {
				index = None
			}
			p.meaning[f] = append(p.meaning[f], index)
		}
	}
	return nil
}
