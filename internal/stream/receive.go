//go:build cgo

package stream

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/bits"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/profile"
)

// An Output takes a recording. A [profile.Writer] is one.
type Output interface {
	Update(profile.Run) error
	Append(*profile.Block) error
}

var errGarbled = errors.New("the engine's process sent garbled data")

// Receive passes a stream on to out, and keeps run up to date. It returns
// io.EOF or io.ErrUnexpectedEOF if the stream is cut before its last update.
func Receive(r io.Reader, run *profile.Run, out Output) error {
	in := bufio.NewReaderSize(r, 256<<10)
	var body bytes.Buffer
	for {
		tag, err := readFrame(in, &body)
		if err != nil {
			return err
		}
		if tag == tagBlock {
			block, err := decodeBlock(body.Bytes(), len(run.Sites))
			if err == nil {
				err = out.Append(block)
			}
			if err != nil {
				return err
			}
			continue
		}
		var u Update
		if err := json.Unmarshal(body.Bytes(), &u); err != nil {
			return fmt.Errorf("%w: %s", errGarbled, err.Error())
		}
		u.apply(run)
		if err := out.Update(*run); err != nil || u.Last {
			return err
		}
	}
}

func readFrame(in io.Reader, body *bytes.Buffer) (tag byte, err error) {
	var header [5]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return 0, err
	}
	tag, size := header[0], binary.NativeEndian.Uint32(header[1:])
	if tag != tagBlock && tag != tagUpdate || size > maxFrame {
		return 0, errGarbled
	}
	// The buffer grows with what arrives, not with what the header claims.
	body.Reset()
	_, err = io.CopyN(body, in, int64(size))
	return tag, err
}

// decodeBlock returns a block whose slices are in body's memory.
func decodeBlock(body []byte, sites int) (*profile.Block, error) {
	if len(body) < 4*headerWords {
		return nil, errGarbled
	}
	const position, nonfinite, all = 1 << 0, 1 << 4, 1<<5 - 1 // in wordHas
	h, body := ggml.Elements[int32](body)[:headerWords], body[4*headerWords:]
	n, has := int(h[wordLen]), uint32(h[wordHas])
	if n <= 0 || has > all || has&position == 0 || has&nonfinite == 0 || len(body) != 4*n*(2+bits.OnesCount32(has)) ||
		uint(h[wordSite]) >= uint(sites) || uint(h[wordKind]) >= uint(len(profile.Kinds)) || uint(h[wordPhase]) >= uint(len(profile.Phases)) {
		return nil, errGarbled
	}
	next := func() (part []byte) {
		part, body = body[:4*n], body[4*n:]
		return part
	}
	b := &profile.Block{
		Site: int(h[wordSite]), Kind: profile.Kinds[h[wordKind]], Phase: profile.Phases[h[wordPhase]],
		Prompt: h[wordPrompt], Chunk: h[wordChunk], Bound: h[wordBound] != 0,
	}
	b.MaxAbs, b.RMS = ggml.Elements[float32](next()), ggml.Elements[float32](next())
	for i, values := range intSlices(b) {
		if has&(1<<i) != 0 {
			*values = ggml.Elements[int32](next())
		}
	}
	return b, nil
}
