package arrowfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v17/arrow/ipc"
)

const (
	continuation = 0xFFFFFFFF // starts every message
	prefixSize   = 8          // the continuation and the length of the metadata
)

// ErrDamaged is wrapped by every error that bad bytes cause.
var ErrDamaged = errors.New("damaged")

// Damaged returns an error that wraps ErrDamaged.
func Damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// A Span is where a message lies in a file.
type Span struct{ Offset, Length int64 }

// A message is a message's metadata, and where its body is.
type message struct {
	table
	body Span
}

// readMessage reads the metadata of the message that starts the span.
func readMessage(r io.ReaderAt, within Span, want ipc.MessageType, limit int64) (message, error) {
	prefix, err := readAt(r, nil, within.Offset, prefixSize)
	if err != nil {
		return message{}, err
	}
	length := int64(binary.LittleEndian.Uint32(prefix[4:]))
	room := within.Length - prefixSize - length
	if binary.LittleEndian.Uint32(prefix) != continuation || length > limit || room < 0 {
		return message{}, Damaged("no Arrow message starts at byte %d", within.Offset)
	}
	raw, err := readAt(r, nil, within.Offset+prefixSize, length)
	if err != nil {
		return message{}, err
	}
	m := message{table: root(raw)}
	m.body = Span{within.Offset + prefixSize + length, m.number(messageBodyLength, 8)}
	if m.number(messageHeaderTag, 1) != int64(want) || m.body.Length < 0 || m.body.Length > room {
		return message{}, Damaged("the message at byte %d is not what the file says", within.Offset)
	}
	return m, nil
}

// readAt reads length bytes, into buf if they fit.
func readAt(r io.ReaderAt, buf []byte, offset, length int64) ([]byte, error) {
	buf = resize(buf, int(length))
	n, err := r.ReadAt(buf, offset)
	switch {
	case n == len(buf):
		return buf, nil
	case errors.Is(err, io.EOF):
		return nil, Damaged("it is cut short")
	}
	return nil, err
}

// resize returns n elements whose contents do not matter, in s if they fit.
func resize[T any](s []T, n int) []T {
	if cap(s) < n {
		return make([]T, n, n+n/8)
	}
	return s[:n]
}

// pad extends b to the multiple of 8 bytes that the format asks for.
func pad(b []byte) []byte { return append(b, make([]byte, -len(b)&7)...) }

// int64At returns the i-th int64 of b.
func int64At(b []byte, i int) int64 { return int64(binary.LittleEndian.Uint64(b[8*i:])) }

// unsignedAt returns the i-th integer of b, which has width bytes for each.
func unsignedAt(b []byte, i, width int) uint64 {
	var raw [8]byte
	copy(raw[:], b[i*width:(i+1)*width])
	return binary.LittleEndian.Uint64(raw[:])
}
