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
			block, err := profile.DecodeBlock(body.Bytes(), len(run.Sites))
			if err != nil {
				return errGarbled
			}
			if err := out.Append(block); err != nil {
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
	var header [headerSize]byte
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
