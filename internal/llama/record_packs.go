//go:build cgo

package llama

import (
	"errors"
	"slices"
	"time"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/stream"
)

// These say how stale a killed run's facts may be. Sending them after every batch would slow a run of
// one token at a time, since the parent takes a core from the engine to read them.
const (
	coverageInterval = time.Second
	progressInterval = 100 * time.Millisecond
)

// runPacks records every pack. It goes back to the first that is not done when a batch has to run again.
func (r *recording) runPacks() error {
	for next := 0; r.done < len(r.Packs); next++ {
		var err error
		switch {
		case r.inGraph == nil:
			err = r.runWithStops(r.Packs[next])
		case next < len(r.Packs):
			err = r.runInGraph(r.Packs[next])
		default:
			err = r.inGraph.Wait()
		}
		if errors.Is(err, hook.ErrRunAgain) {
			r.recorder.Undo()
			r.separate(err)
			next = r.done - 1
		} else if err != nil {
			return err
		}
	}
	return nil
}

// separate takes packs apart if that is why one has to run again.
func (r *recording) separate(why error) {
	first := r.done
	switch {
	case errors.Is(why, hook.ErrInseparable):
		r.Packs = append(r.Packs[:first], slices.Concat(r.Packs[first:]...).apart()...)
	case errors.Is(why, hook.ErrSpoiled):
		r.Packs = slices.Replace(r.Packs, first, first+1, r.Packs[first].apart()...)
	}
}

func (r *recording) runWithStops(pack Pack) error {
	p := Pass{Hook: r.hook, Observers: r.observers, Logits: r.control != nil}
	p.After = func(b hook.Batch) error {
		r.control.saveHooked(b)
		return r.batchDone(pack, b)
	}
	if err := r.RunPack(slices.Clone(pack), p); err != nil {
		return err
	}
	r.packDone(pack)
	return r.trace(pack)
}

// trace runs a pack once more, if it had NaN or inf of unknown origin.
func (r *recording) trace(pack Pack) error {
	trace := r.recorder.Trace()
	if trace == nil {
		return nil
	}
	err := r.RunPack(pack.unrecorded(), Pass{Hook: r.hook, Observers: []hook.Observer{trace}})
	r.recorder.Explain(trace)
	return err
}

// batchDone is called when a batch's rows have been sent.
func (r *recording) batchDone(pack Pack, b hook.Batch) error {
	pack.markRecorded(b)
	r.progress.Tokens += int64(b.Recorded())
	r.progress.Seconds = time.Since(r.began).Seconds()
	oneEach := len(b.Tokens) == max(1, len(b.Sequences))
	if oneEach && time.Since(r.progressSent) < progressInterval {
		return nil
	}
	r.progressSent = time.Now()
	update := stream.Update{Progress: &r.progress}
	if time.Since(r.coverageSent) > coverageInterval {
		update.Coverage = new(r.recorder.Coverage())
		r.coverageSent = time.Now()
	}
	return r.sender.Send(update)
}

func (r *recording) packDone(pack Pack) {
	for _, c := range pack.own() {
		r.progress.TokensPlanned -= int64(c.Len() - c.recorded) // the model ended its text early
		r.progress.ChunksDone++
	}
	r.done++
}
