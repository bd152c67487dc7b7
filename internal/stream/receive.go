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

	"github.com/rangeprof/rangeprof/profile"
)

// An Output takes a recording. A [profile.Writer] is one.
type Output interface {
	Update(profile.Run) error
	Append(*profile.Block) error
}

// A CoverageOutput is told which updates have new coverage. Most have only progress.
type CoverageOutput interface {
	Output
	// Cover comes before the Update with the same facts.
	Cover(profile.Run)
}

var errGarbled = errors.New("the engine's process sent garbled data")

// Receive passes a stream on to out, and keeps run up to date. It returns
// io.EOF or io.ErrUnexpectedEOF if the stream is cut before its last update.
func Receive(r io.Reader, run *profile.Run, out Output) error {
	in := bufio.NewReaderSize(r, 256<<10)
	var body bytes.Buffer
	var block profile.Block
	for {
		tag, err := readFrame(in, &body)
		if err != nil {
			return err
		}
		last := false
		if tag == tagBlock {
			err = receiveBlock(&block, body.Bytes(), run, out)
		} else {
			last, err = receiveUpdate(body.Bytes(), run, out)
		}
		if err != nil || last {
			return err
		}
	}
}

func receiveBlock(block *profile.Block, body []byte, run *profile.Run, out Output) error {
	if block.Decode(body, len(run.Sites)) != nil {
		return errGarbled
	}
	return out.Append(block)
}

func receiveUpdate(body []byte, run *profile.Run, out Output) (last bool, err error) {
	var u Update
	if err := json.Unmarshal(body, &u); err != nil {
		return false, fmt.Errorf("%w: %s", errGarbled, err.Error())
	}
	u.apply(run)
	if covered, ok := out.(CoverageOutput); ok && u.Coverage != nil {
		covered.Cover(*run)
	}
	return u.Last, out.Update(*run)
}

func readFrame(in *bufio.Reader, body *bytes.Buffer) (tag byte, err error) {
	header, err := in.Peek(headerSize)
	if err != nil {
		return 0, err
	}
	tag = header[0]
	size := int(binary.NativeEndian.Uint32(header[1:]))
	if tag != tagBlock && tag != tagUpdate || size > maxFrame {
		return 0, errGarbled
	}
	_, _ = in.Discard(headerSize) // it has been peeked at
	// The buffer grows with what arrives, not with what the header claims.
	body.Reset()
	for body.Len() < size && err == nil {
		var part []byte
		part, err = in.Peek(min(size-body.Len(), in.Size()))
		body.Write(part)
		_, _ = in.Discard(len(part))
	}
	return tag, err
}
