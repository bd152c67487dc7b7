//go:build cgo

package stream

import (
	"encoding/binary"
	"encoding/json"
	"io"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/profile"
)

// maxQueued is how many bytes may wait for the next write.
const maxQueued = 768 << 10

// A Sender writes a stream. It is a [hook.Sink].
type Sender struct {
	out    io.Writer
	sent   int    // bytes
	queued []byte // whole frames
	block  []byte // scratch
}

// NewSender returns a sender that writes to out.
func NewSender(out io.Writer) *Sender { return &Sender{out: out} }

// Send sends an update, and any blocks that wait.
func (s *Sender) Send(u Update) error {
	body, err := json.Marshal(u)
	if err != nil {
		return err
	}
	s.queue(tagUpdate, body)
	return s.flush()
}

// Cover sends the coverage.
func (s *Sender) Cover(c hook.Coverage) error { return s.Send(Update{Coverage: &c}) }

// Append sends a block, at the latest with the next update. Each write wakes the reader, which takes a core
// from the engine. What waits is lost in a crash, so it is never much beside what has been sent.
func (s *Sender) Append(b *profile.Block) error {
	if b.Len() == 0 {
		return nil
	}
	var err error
	s.block, err = b.AppendBinary(s.block[:0])
	if err != nil {
		return err
	}
	s.queue(tagBlock, s.block)
	if len(s.queued) < min(maxQueued, s.sent/8) {
		return nil
	}
	return s.flush()
}

func (s *Sender) queue(tag byte, body []byte) {
	s.queued = append(s.queued, tag)
	s.queued = binary.NativeEndian.AppendUint32(s.queued, uint32(len(body)))
	s.queued = append(s.queued, body...)
}

func (s *Sender) flush() error {
	_, err := s.out.Write(s.queued)
	s.sent += len(s.queued)
	s.queued = s.queued[:0]
	return err
}
