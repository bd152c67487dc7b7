//go:build cgo

package hook

import (
	"cmp"
	"maps"
	"slices"

	"github.com/rangeprof/rangeprof/internal/panics"
	"github.com/rangeprof/rangeprof/profile"
)

// overlapColumns is how many columns are worth building rows for while the engine goes on. Each hand-over
// takes a core from one of the engine's threads, which the others then wait for.
const overlapColumns = 128 << 10

// A rowWriter turns measurements into blocks for a sink, in the order given.
type rowWriter struct {
	sink  Sink
	rows  blockBuilder
	holds bool // blocks wait for flush
	peaks map[peakKey]excerpt
	// Between two stops the engine pushes this code out of the CPU's caches, so it is quicker to
	// build the rows of many measurements at once.
	waiting        []siteMeasurement
	waitingColumns int
	columns        int           // of all measurements so far
	busy           chan struct{} // closed when all that was handed over is done; nil if it is known to be
	err            error
}

type siteMeasurement struct {
	site siteRef
	kind profile.Kind
	measurement
}

// Tokens are kept for the peak of each input role, and of each other kind.
type peakKey struct {
	kind profile.Kind
	role string
}

// An excerpt is a token that a report may want to name.
type excerpt struct {
	prompt, position, token int32
	value                   float32
}

// emit sends a measurement's rows, perhaps later. Its stats must not change.
func (o *rowWriter) emit(site siteRef, kind profile.Kind, t measurement) {
	o.waiting = append(o.waiting, siteMeasurement{site, kind, t})
	o.waitingColumns += len(t.stats.MaxAbs)
	o.columns += len(t.stats.MaxAbs)
	// Most crashes come early in a run, and lose the rows that wait.
	if o.waitingColumns >= min(overlapColumns, o.columns/8) {
		o.handOver()
	}
}

// handOver builds the waiting rows on another goroutine, after those that it was given before.
func (o *rowWriter) handOver() {
	waiting, before := o.waiting, o.busy
	o.waiting = nil
	o.waitingColumns = 0
	done := make(chan struct{})
	o.busy = done
	go func() {
		defer close(done)
		if before != nil {
			<-before
		}
		// Nothing above this goroutine could recover.
		err := panics.Catch(func() { o.sendAll(waiting) })
		if err != nil && o.err == nil {
			o.err = err
		}
	}()
}

// wait returns when all rows are sent, with the sink's first error.
func (o *rowWriter) wait() error {
	if o.busy != nil {
		<-o.busy
		o.busy = nil
	}
	o.sendAll(o.waiting)
	o.waiting = o.waiting[:0]
	o.waitingColumns = 0
	return o.err
}

func (o *rowWriter) sendAll(measurements []siteMeasurement) {
	for _, m := range measurements {
		o.send(m.site, m.kind, m.measurement)
	}
}

func (o *rowWriter) send(site siteRef, kind profile.Kind, t measurement) {
	blocks := o.rows.add(site.index, kind, t)
	for i := range blocks {
		o.notePeak(site, &blocks[i], t.batch)
	}
	if !o.holds {
		o.flush()
	}
}

// flush gives the sink the blocks that are built.
func (o *rowWriter) flush() {
	for i := 0; i < len(o.rows.blocks) && o.err == nil; i++ {
		o.err = o.sink.Append(&o.rows.blocks[i])
	}
	o.rows.reset()
}

func (o *rowWriter) notePeak(site siteRef, b *profile.Block, batch *Batch) {
	key := peakKey{kind: b.Kind}
	if b.Kind == profile.Input {
		key.role = site.role
	}
	best := o.peaks[key]
	known := best.value
	for i, value := range b.MaxAbs {
		if value > best.value && b.Position[i] != profile.None && !b.Bound {
			best = excerpt{b.Prompt, b.Position[i], batch.tokenAt(b.Prompt, b.Position[i]), value}
		}
	}
	if best.value > known {
		o.peaks[key] = best
	}
}

// excerpts returns the text of the tokens at the peaks, and of some more.
func (o *rowWriter) excerpts(text func(int32) string, more []excerpt) (all []profile.Excerpt) {
	if text == nil {
		return nil
	}
	for _, e := range slices.AppendSeq(slices.Clone(more), maps.Values(o.peaks)) {
		if e.token != profile.None { // an image has no text
			all = append(all, profile.Excerpt{Prompt: e.prompt, Position: e.position, Text: text(e.token)})
		}
	}
	slices.SortFunc(all, func(a, b profile.Excerpt) int {
		return cmp.Or(
			cmp.Compare(a.Prompt, b.Prompt),
			cmp.Compare(a.Position, b.Position),
			cmp.Compare(a.Text, b.Text),
		)
	})
	return slices.Compact(all)
}
