//go:build cgo

package stream

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/profile"
)

// heldBytes is how much may wait for the next write.
const heldBytes = 256 << 10

// A Sender writes a stream. It is a [hook.Sink].
type Sender struct {
	out  io.Writer
	held []byte // whole frames
}

// NewSender returns a sender that writes to out.
func NewSender(out io.Writer) *Sender { return &Sender{out: out} }

// Send sends an update, and any blocks that wait.
func (s *Sender) Send(u Update) error {
	body, err := json.Marshal(u)
	if err != nil {
		return err
	}
	s.hold(tagUpdate, body)
	return s.flush()
}

// Cover sends the coverage.
func (s *Sender) Cover(c hook.Coverage) error { return s.Send(Update{Coverage: &c}) }

// Append sends a block. One of a single token waits for the next update: a write
// for each would take as long as the model does.
func (s *Sender) Append(b *profile.Block) error {
	header := [headerWords]int32{
		wordSite: int32(b.Site), wordKind: int32(slices.Index(profile.Kinds, b.Kind)), wordPhase: int32(slices.Index(profile.Phases, b.Phase)),
		wordPrompt: b.Prompt, wordChunk: b.Chunk, wordLen: int32(b.Len()),
	}
	if b.Bound {
		header[wordBound] = 1
	}
	parts := append(make([][]byte, 0, 8), ggml.Raw(header[:]), ggml.Raw(b.MaxAbs), ggml.Raw(b.RMS))
	for i, values := range intSlices(b) {
		if *values != nil {
			header[wordHas] |= 1 << i
			parts = append(parts, ggml.Raw(*values))
		}
	}
	if s.hold(tagBlock, parts...); len(s.held) < heldBytes && b.Position[0] == b.Position[b.Len()-1] {
		return nil
	}
	return s.flush()
}

func (s *Sender) hold(tag byte, parts ...[]byte) {
	s.held = append(s.held, tag, 0, 0, 0, 0)
	start := len(s.held)
	for _, part := range parts {
		s.held = append(s.held, part...)
	}
	binary.NativeEndian.PutUint32(s.held[start-4:], uint32(len(s.held)-start))
}

func (s *Sender) flush() error {
	_, err := s.out.Write(s.held)
	s.held = s.held[:0]
	return err
}
