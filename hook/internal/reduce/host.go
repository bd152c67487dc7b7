//go:build cgo

package reduce

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/panics"
)

const (
	// pieceBytes is how much a thread takes at a time: enough to outweigh
	// waking it, which takes about as long as reading this much.
	pieceBytes = 256 << 10
	// stagingBytes bounds what is copied from a device at a time.
	stagingBytes = 16 << 20
)

// host reduces with the CPU.
type host struct {
	workers []worker
	staging []byte
}

// worker is one thread's scratch memory.
type worker struct {
	packed              []byte
	values, sums, shown []float32
}

// reduce fills in the job's columns from first up to end.
func (h *host) reduce(j *Job, first, end int) {
	if j.Mask != nil && j.mask == nil {
		j.mask = j.Mask.Bytes(0, j.Mask.Size(), new([]byte))
	}
	for first < end {
		start := j.offset(first)
		next := end
		size := func() int { return j.offset(next-1) + j.columnSize() - start }
		for !j.Tensor.Buffer.IsHost() && next-first > 1 && size() > stagingBytes {
			next = first + (next-first)/2
		}
		data := j.Tensor.Bytes(start, size(), &h.staging)
		h.parallel(first, next, max(1, pieceBytes/j.columnSize()), func(w *worker, from, to int) {
			for i := from; i < to; i++ {
				w.reduce(j, i, data[j.offset(i)-start:])
			}
		})
		first = next
	}
}

// parallel calls do for pieces of a range, shared out among the workers. The
// caller works too and waits only for pieces that were taken, so it loses
// nothing when the engine's idle threads, which spin, keep the others off a core.
func (h *host) parallel(first, end, piece int, do func(w *worker, from, to int)) {
	pieces := ceilDiv(end-first, piece)
	if pieces == 1 {
		do(&h.workers[0], first, end)
		return
	}
	var taken, joined atomic.Int64
	var failure atomic.Pointer[error]
	var done sync.WaitGroup
	done.Add(pieces)
	work := func() {
		var w *worker
		for p := int(taken.Add(1)) - 1; p < pieces; p = int(taken.Add(1)) - 1 {
			if w == nil {
				w = &h.workers[joined.Add(1)-1]
			}
			if err := panics.Catch(func() { do(w, first+p*piece, min(end, first+(p+1)*piece)) }); err != nil {
				failure.Store(&err)
			}
			done.Done()
		}
	}
	for range min(pieces, len(h.workers)) - 1 {
		go work()
	}
	work()
	done.Wait()
	if err := failure.Load(); err != nil {
		panic(*err) // where the caller can catch it
	}
}

func (w *worker) reduce(j *Job, i int, data []byte) {
	x := w.floats(j.Tensor, data)
	if j.Mask != nil {
		x = w.visible(x, j.Mask.Type, j.mask[j.maskOffset(i):])
	}
	w.setColumn(j, i, x)
}

func (w *worker) setColumn(j *Job, i int, x []float32) {
	j.set(i, summarize(x))
	if j.WithSums {
		n := ceilDiv(len(x), BlockLen)
		w.sums = slices.Grow(w.sums[:0], n)[:n]
		blockSums(w.sums, x)
		j.Sums.set(i, summarize(w.sums))
	}
}

// floats returns the column of t that starts at data.
func (w *worker) floats(t *ggml.Tensor, data []byte) []float32 {
	n := t.Ne[0]
	size := t.Type.Bytes(1)
	if t.Nb[0] != size {
		w.packed = w.packed[:0]
		for i := range n {
			w.packed = append(w.packed, data[i*t.Nb[0]:][:size]...)
		}
		data = w.packed
	}
	if t.Type == ggml.F32 {
		return ggml.Elements[float32](data[:4*n])
	}
	w.values = slices.Grow(w.values[:0], n)[:n]
	t.Type.Decode(w.values, data)
	return w.values
}

// visible returns x with zeros where the mask is -inf.
func (w *worker) visible(x []float32, t ggml.Type, mask []byte) []float32 {
	w.shown = slices.Grow(w.shown[:0], len(x))[:len(x)]
	t.Decode(w.shown, mask)
	for i, m := range w.shown {
		w.shown[i] = 0
		if m >= -math.MaxFloat32 {
			w.shown[i] = x[i]
		}
	}
	return w.shown
}
