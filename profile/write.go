package profile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rangeprof/rangeprof/internal/outfile"
	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

// spoolEvery is how long rows and facts may wait before they go to the spool,
// and so about how much of a run a kill can cost.
const spoolEvery = time.Second

var errClosed = errors.New("the profile is already sealed or discarded")

// A WriteError says why a Writer could not do what it was asked.
type WriteError struct {
	// Spool is the file that has the columns so far, if the Writer cannot go on.
	Spool string

	path string
	err  error
}

func (e *WriteError) Error() string {
	text := fmt.Sprintf("cannot write %s: %v", e.path, e.err)
	if e.Spool != "" {
		text += fmt.Sprintf("; the columns saved so far are in %s, which rangeprof report reads", e.Spool)
	}
	return text
}

func (e *WriteError) Unwrap() error { return e.err }

// A Writer makes one profile. It appends to a spool beside the profile's path,
// until Seal turns the spool into the profile. Its methods may be called from
// any goroutine.
type Writer struct {
	mu      sync.Mutex
	place   place
	spool   *os.File
	spooler *spooler
	closed  bool

	run          Run
	sites        []writtenSite
	names, roles numbering
	prompts      []Prompt  // as the spool has them
	spooledAt    time.Time // when the spool last got the facts

	pending *batch      // nil if no row is waiting
	timer   *time.Timer // flushes pending
}

type writtenSite struct {
	role, layer int32
	columns     []int64 // by index into Kinds
}

// Create starts a profile that will appear at path. It takes at most one Option.
// It keeps run as Update does.
func Create(path string, run Run, option ...Option) (*Writer, error) {
	w := &Writer{place: place{asked: path}, names: numbering{}, roles: numbering{}}
	for _, o := range option {
		w.place.option = o
	}
	if err := w.start(run); err != nil {
		return nil, &WriteError{path: path, err: outfile.Cause(err)}
	}
	return w, nil
}

func (w *Writer) start(run Run) (err error) {
	w.spool, err = w.place.reserve()
	if err != nil {
		return err
	}
	if _, err := w.spool.WriteString(spoolMagic); err != nil {
		remove(w.spool)
		return err
	}
	w.spooler = newSpooler(w.spool)
	if err := w.update(run); err != nil {
		_ = w.spooler.finish() // err came first
		remove(w.spool)
		return err
	}
	return nil
}

// Path returns where the profile will appear, or has. With FreshName, Seal
// moves on to another name if some other program has taken this one.
func (w *Writer) Path() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.place.option == FreshName {
		return w.place.path
	}
	return w.place.asked
}

// KeepExisting keeps Seal from replacing a file after all. If there is one at the
// path, the profile takes a fresh name after NAME-partial.arrow.
func (w *Writer) KeepExisting() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.place.option == Replace && exists(w.place.path) {
		ext := filepath.Ext(w.place.path)
		path := strings.TrimSuffix(w.place.path, ext) + "-partial" + ext
		w.place = place{asked: path, path: path, option: FreshName}
	}
}

// Update replaces the run's facts. Sites may only grow, and their names must
// differ. The Writer fills in each site's Columns, and Format unless that names
// an earlier one, in its own copy.
//
// Update is cheap because it keeps run's slices and maps rather than copy them.
// They are read only during Update and Seal, and may be changed in between.
func (w *Writer) Update(run Run) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.usable(); err != nil {
		return err
	}
	if err := w.update(run); err != nil {
		return w.refused(err)
	}
	return nil
}

func (w *Writer) update(run Run) error {
	known := len(w.sites)
	if len(run.Sites) < known {
		return fmt.Errorf("the run went from %d sites to %d", known, len(run.Sites))
	}
	// A run that no reader would take is best refused before its first token.
	added := Run{Model: run.Model, Sites: run.Sites[known:]}
	if err := added.checkLimits(); err != nil {
		return err
	}
	if len(run.Sites) > maxListed {
		return tooMany("sites", len(run.Sites), maxListed)
	}
	if err := w.addSites(added.Sites); err != nil {
		return err
	}
	w.run = run
	switch {
	case time.Since(w.spooledAt) >= spoolEvery:
		return w.spoolFacts()
	case len(run.Sites) > known:
		return w.spooler.sendFacts(frameSites, Run{Sites: added.Sites})
	}
	return nil
}

// addSites adds all of sites or none.
func (w *Writer) addSites(sites []Site) error {
	for i, s := range sites {
		if _, added := w.names.number(s.Name); !added {
			for _, earlier := range sites[:i] {
				delete(w.names, validUTF8(earlier.Name))
			}
			return fmt.Errorf("two sites are named %q", s.Name)
		}
	}
	for _, s := range sites {
		role, _ := w.roles.number(s.Role)
		w.sites = append(w.sites, writtenSite{role: role, layer: s.Layer, columns: make([]int64, len(Kinds))})
	}
	return nil
}

// spoolFacts sends the facts, and the prompts if the spool does not have them.
func (w *Writer) spoolFacts() error {
	run := w.run
	if !slices.Equal(w.prompts, run.Prompts) {
		// With the facts at hand, a list that leaves them no room is refused now.
		if err := w.spooler.sendFacts(framePrompts, run); err != nil {
			return err
		}
		w.prompts = slices.Clone(run.Prompts)
	}
	run.Prompts = nil
	w.spooledAt = time.Now()
	return w.spooler.sendFacts(frameFacts, run)
}

// Append copies a block into the profile. The writing goes on in the
// background, so a full disk is reported by a later call.
func (w *Writer) Append(b *Block) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.usable(); err != nil {
		return err
	}
	if err := b.checkNames(len(w.sites)); err != nil {
		return w.refused(err)
	}
	if err := cmp.Or(b.checkLengths(), checkValues(b.MaxAbs, b.Nonfinite)); err != nil {
		return w.refused(fmt.Errorf("at %s, %w", w.run.Sites[b.Site].Name, err))
	}
	site := &w.sites[b.Site]
	for from := 0; from < b.Len(); {
		if w.pending == nil {
			w.pending = <-w.spooler.idle
			w.timer = time.AfterFunc(spoolEvery, w.flushOnTimer)
		}
		to := min(b.Len(), from+batchRows-w.pending.rows)
		w.pending.add(b, site, from, to)
		if w.pending.rows == batchRows {
			w.flush()
		}
		from = to
	}
	site.columns[slices.Index(Kinds, b.Kind)] += int64(b.Len())
	return nil
}

func (w *Writer) flush() {
	if w.pending != nil {
		w.timer.Stop()
		w.spooler.sendBatch(w.pending)
		w.pending = nil
	}
}

func (w *Writer) flushOnTimer() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flush()
}

func (w *Writer) usable() error {
	if w.closed {
		return errClosed
	}
	if err := w.spooler.err(); err != nil {
		return w.failed(err)
	}
	return nil
}

// refused explains why facts or a block were not taken. The Writer is still usable.
func (w *Writer) refused(err error) error { return &WriteError{path: w.place.path, err: err} }

// failed explains a failure after which only the spool is left.
func (w *Writer) failed(err error) error {
	return &WriteError{Spool: w.spool.Name(), path: w.place.path, err: outfile.Cause(err)}
}

// Seal makes the profile appear, whole, and deletes the spool. If it fails,
// the spool stays and the error names it.
func (w *Writer) Seal() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return errClosed
	}
	w.closed = true
	w.flush()
	err := errors.Join(w.spoolFacts(), w.spooler.finish())
	if err == nil {
		err = w.seal()
	}
	if err != nil {
		_ = w.spool.Close() // err came first
		return w.failed(err)
	}
	remove(w.spool)
	return nil
}

func (w *Writer) seal() error {
	run := w.run
	run.Sites = slices.Clone(run.Sites)
	for i, site := range w.sites {
		run.Sites[i].Columns = byKind(site.columns)
	}
	if err := run.checkLimits(); err != nil {
		return err
	}
	fields := writtenFields(run.Sites)
	facts, err := encodeSealed(run, digest{
		Rows:     hexadecimal(w.spooler.rowsHash),
		Batches:  hashBatches(fields, w.spooler.checksums),
		Optional: optionalNames(),
	})
	if err != nil {
		return err
	}
	metadata := map[string]string{metadataKey: string(facts)}
	return w.place.publish(func(file *os.File) error {
		return arrowfile.Join(file, fields, metadata, w.spool, w.spooler.batches)
	})
}

// byKind turns counts by index into Kinds into a Site's Columns.
func byKind(counts []int64) map[Kind]int64 {
	columns := map[Kind]int64{}
	for k, n := range counts {
		if n > 0 {
			columns[Kinds[k]] = n
		}
	}
	return columns
}

// Discard deletes the spool and makes no profile. It does nothing after Seal,
// so it can be deferred, and it keeps a spool that could not be written to,
// since an error has named that.
func (w *Writer) Discard() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return
	}
	w.closed = true
	failed := w.spooler.err() != nil
	w.flush()
	_ = w.spooler.finish() // rows that nobody wants may fail to be written
	if failed {
		_ = w.spool.Close()
		return
	}
	remove(w.spool)
}
