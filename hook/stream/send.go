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

// A Sender writes a stream. It is a [hook.Sink].
type Sender struct {
	out   io.Writer
	frame []byte
}

// NewSender returns a sender that makes one write to out for each frame.
func NewSender(out io.Writer) *Sender { return &Sender{out: out} }

// Send sends an update.
func (s *Sender) Send(u Update) error {
	body, err := json.Marshal(u)
	if err != nil {
		return err
	}
	return s.write(tagUpdate, body)
}

// Cover sends the coverage.
func (s *Sender) Cover(c hook.Coverage) error { return s.Send(Update{Coverage: &c}) }

// Append sends a block.
func (s *Sender) Append(b *profile.Block) error {
	header := blockHeader{
		Site: int32(b.Site), Kind: int32(slices.Index(profile.Kinds, b.Kind)), Phase: int32(slices.Index(profile.Phases, b.Phase)),
		Prompt: b.Prompt, Chunk: b.Chunk, Len: int32(b.Len()), Bound: b.Bound,
	}
	parts := append(make([][]byte, 1, 8), ggml.Raw(b.MaxAbs), ggml.Raw(b.RMS))
	for i, values := range intSlices(b) {
		header.Has[i] = *values != nil
		parts = append(parts, ggml.Raw(*values))
	}
	var err error
	if parts[0], err = binary.Append(nil, binary.NativeEndian, &header); err != nil {
		return err
	}
	return s.write(tagBlock, parts...)
}

func (s *Sender) write(tag byte, parts ...[]byte) error {
	s.frame = append(s.frame[:0], tag, 0, 0, 0, 0)
	for _, part := range parts {
		s.frame = append(s.frame, part...)
	}
	binary.NativeEndian.PutUint32(s.frame[1:], uint32(len(s.frame)-5))
	_, err := s.out.Write(s.frame)
	return err
}
