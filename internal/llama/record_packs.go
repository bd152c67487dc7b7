//go:build cgo

package llama

import (
	"errors"
	"slices"
	"time"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/stream"
)

// coverageInterval is how stale a killed run's counts of matmuls may be. Sending
// them after every batch would slow a run of one token at a time.
const coverageInterval = 250 * time.Millisecond

// runPacks records every pack. One whose sequences may have spoiled each other runs again as single chunks.
func (r *recording) runPacks() error {
	for queue := r.Packs; len(queue) > 0; {
		err := r.runPack(queue[0])
		if errors.Is(err, hook.ErrRunAgain) {
			r.recorder.Undo()
		}
		switch {
		case errors.Is(err, hook.ErrInseparable):
			queue = slices.Concat(queue...).Apart()
		case errors.Is(err, hook.ErrSpoiled):
			queue = slices.Concat(queue[0].Apart(), queue[1:])
		case err != nil:
			return err
		default:
			queue = queue[1:]
		}
	}
	return nil
}

func (r *recording) runPack(pack Pack) error {
	r.sender.Gathers = len(pack) > 1
	err := r.RunPack(slices.Clone(pack), Pass{
		Hook:      r.hook,
		Observers: r.observers,
		Logits:    r.control != nil,
		After: func(b hook.Batch) error {
			if r.control != nil {
				r.control.saveHooked(b)
			}
			return r.batchDone(pack, b)
		},
	})
	if err != nil {
		return err
	}
	r.packDone(pack)
	if trace := r.recorder.Trace(); trace != nil {
		err = r.RunPack(pack.unrecorded(), Pass{Hook: r.hook, Observers: []hook.Observer{trace}})
		r.recorder.Explain(trace)
	}
	return err
}

// batchDone is called when a batch's rows have been sent.
func (r *recording) batchDone(pack Pack, b hook.Batch) error {
	pack.markRecorded(b)
	r.progress.Tokens += int64(b.Recorded())
	r.progress.Seconds = time.Since(r.began).Seconds()
	update := stream.Update{Progress: &r.progress}
	if time.Since(r.coverageSent) > coverageInterval {
		update.Coverage = new(r.recorder.Coverage())
		r.coverageSent = time.Now()
	}
	return r.sender.Send(update)
}

func (r *recording) packDone(pack Pack) {
	for _, c := range pack {
		r.progress.TokensPlanned -= int64(c.Len() - c.recorded) // the model ended its text early
	}
	r.progress.ChunksDone += len(pack)
	r.done = append(r.done, pack)
}
