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
	for {
		tag, err := readFrame(in, &body)
		if err != nil {
			return err
		}
		last := false
		if tag == tagBlock {
			err = receiveBlock(body.Bytes(), run, out)
		} else {
			last, err = receiveUpdate(body.Bytes(), run, out)
		}
		if err != nil || last {
			return err
		}
	}
}

func receiveBlock(body []byte, run *profile.Run, out Output) error {
	block, err := profile.DecodeBlock(body, len(run.Sites))
	if err != nil {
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

func readFrame(in io.Reader, body *bytes.Buffer) (tag byte, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return 0, err
	}
	tag = header[0]
	size := binary.NativeEndian.Uint32(header[1:])
	if tag != tagBlock && tag != tagUpdate || size > maxFrame {
		return 0, errGarbled
	}
	// The buffer grows with what arrives, not with what the header claims.
	body.Reset()
	_, err = io.CopyN(body, in, int64(size))
	return tag, err
}
