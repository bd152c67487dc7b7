package rescale

import (
	"bytes"
	"io"
	"sync/atomic"
)

// A writeBehind fills pieces while another goroutine writes those before. All but the last are whole, so they
// start at round offsets. The page cache takes those faster than a kernel's copy that new metadata has shifted.
type writeBehind struct {
	piece      []byte // the one being filled
	full, free chan []byte
	failure    atomic.Pointer[error]
	done       chan struct{}
}

const (
	pieceBytes = 1 << 20
	pieces     = 8
)

func newWriteBehind(out io.Writer) *writeBehind {
	w := &writeBehind{full: make(chan []byte, pieces), free: make(chan []byte, pieces), done: make(chan struct{})}
	for range pieces {
		w.free <- make([]byte, 0, pieceBytes)
	}
	w.piece = <-w.free
	go func() {
		defer close(w.done)
		for piece := range w.full {
			if _, err := out.Write(piece); err != nil {
				w.failure.CompareAndSwap(nil, &err)
			}
			w.free <- piece[:0]
		}
	}()
	return w
}

// copyFrom appends so many bytes of in.
func (w *writeBehind) copyFrom(in io.Reader, count int64) error {
	for count > 0 && w.err() == nil {
		room := w.piece[len(w.piece):cap(w.piece)]
		n, err := io.ReadFull(in, room[:min(int64(len(room)), count)])
		if err != nil {
			return err
		}
		count -= int64(n)
		w.piece = w.piece[:len(w.piece)+n]
		if len(w.piece) == cap(w.piece) {
			w.full <- w.piece
			w.piece = <-w.free
		}
	}
	return w.err()
}

func (w *writeBehind) write(data []byte) error {
	return w.copyFrom(bytes.NewReader(data), int64(len(data)))
}

// close returns when all is written.
func (w *writeBehind) close() error {
	w.full <- w.piece
	close(w.full)
	<-w.done
	return w.err()
}

func (w *writeBehind) err() error {
	if err := w.failure.Load(); err != nil {
		return *err
	}
	return nil
}
