package profile

import (
	"io"
	"runtime"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"

	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

const (
	// maxCompressors keep up with twice the 8 million rows a second of a GPU
	// run. With two more batches waiting, a spooler uses about 50 MiB.
	maxCompressors = 4
	queuedFrames   = 64
)

// A spooler compresses batches in the background, and appends frames to a
// spool in the order that they were sent. One goroutine at a time may call it.
type spooler struct {
	idle        chan *batch // taking one waits for the disk, which bounds memory
	compressors chan *compressor
	frames      chan frame
	zstd        *zstd.Encoder // for facts
	failure     atomic.Pointer[error]
	done        chan struct{}

	// Of the batches that were sent; to be read once finish has returned nil.
	batches   []arrowfile.Span
	checksums []string
	rowsHash  uint64
}

// A frame holds either facts or a batch.
type frame struct {
	typ        byte
	facts      []byte
	batch      *batch
	compressed chan error // says when the batch is
}

// newSpooler appends to a spool that already holds its magic.
func newSpooler(spool io.Writer) *spooler {
	z, _ := zstd.NewWriter(nil, // only an invalid option could fail
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(128<<10))
	workers := min(runtime.GOMAXPROCS(0), maxCompressors)
	s := &spooler{
		idle:        make(chan *batch, workers+2),
		compressors: make(chan *compressor, workers),
		frames:      make(chan frame, queuedFrames),
		zstd:        z,
		done:        make(chan struct{}),
	}
	for range cap(s.idle) {
		s.idle <- newBatch()
	}
	for range workers {
		s.compressors <- newCompressor()
	}
	go s.write(spool)
	return s
}

func (s *spooler) sendFacts(typ byte, run Run) error {
	text, err := encodeRun(run)
	if err != nil {
		return err
	}
	s.frames <- frame{typ: typ, facts: s.zstd.EncodeAll(text, nil)}
	return nil
}

// sendBatch takes over a batch that came from s.idle.
func (s *spooler) sendBatch(b *batch) {
	compressed := make(chan error, 1)
	go func() {
		c := <-s.compressors
		compressed <- c.compress(b)
		s.compressors <- c
	}()
	s.frames <- frame{typ: frameBatch, batch: b, compressed: compressed}
}

func (s *spooler) write(spool io.Writer) {
	defer close(s.done)
	offset := int64(len(spoolMagic))
	var buf []byte
	for f := range s.frames {
		payload := f.facts
		if f.batch != nil {
			s.fail(<-f.compressed)
			payload = f.batch.message
		}
		buf = appendFrameHeader(buf[:0], f.typ, len(payload))
		buf = append(buf, payload...)
		if f.batch != nil {
			s.batches = append(s.batches, arrowfile.Span{Offset: offset + frameHeader, Length: int64(len(payload))})
			s.checksums = append(s.checksums, f.batch.checksum)
			s.rowsHash += f.batch.hash
			s.idle <- f.batch
		}
		if s.err() != nil {
			continue // nothing may follow a cut frame
		}
		_, err := spool.Write(buf)
		s.fail(err)
		offset += int64(len(buf))
	}
}

// fail keeps the first error that is not nil.
func (s *spooler) fail(err error) {
	if err != nil {
		s.failure.CompareAndSwap(nil, &err)
	}
}

// err returns the error of the first write that failed.
func (s *spooler) err() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// finish waits until everything that was sent is written.
func (s *spooler) finish() error {
	close(s.frames)
	<-s.done
	return s.err()
}
