package gguf

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"
)

// Limits in bytes. The largest real headers have about 20 MiB.
const (
	maxHeader = 256 << 20
	maxName   = 1<<16 - 1 // the format's limit for a key
	maxText   = 1 << 20   // a longer value is an embedded file, and is skipped
)

// The ids of enum gguf_type.
const (
	valueUint8 uint32 = iota
	valueInt8
	valueUint16
	valueInt16
	valueUint32
	valueInt32
	valueFloat32
	valueBool
	valueString
	valueArray
	valueUint64
	valueInt64
	valueFloat64
)

// scalarSizes is in bytes.
var scalarSizes = map[uint32]uint64{
	valueUint8: 1, valueInt8: 1, valueBool: 1, valueUint16: 2, valueInt16: 2,
	valueUint32: 4, valueInt32: 4, valueFloat32: 4, valueUint64: 8, valueInt64: 8, valueFloat64: 8,
}

// lengthSize is the size in bytes of the length that leads a string.
const lengthSize = 8

// A decoder reads the fields of a header. It checks each length before it acts
// on it. After its first error it reads nothing more and returns zeros.
type decoder struct {
	r        *bufio.Reader
	position int64
	size     int64 // of the file
	err      error
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

// advance reports whether n more bytes can belong to the header, and counts them.
func (d *decoder) advance(n uint64) bool {
	switch {
	case d.err != nil:
	case n > uint64(maxHeader-d.position):
		d.err = damaged("it claims a field of %d bytes at byte %d", n, d.position)
	case n > uint64(d.size-d.position):
		d.err = fmt.Errorf("the file is truncated: it ends inside its header, after %d bytes; download it again",
			d.size)
	default:
		d.position += int64(n)
	}
	return d.err == nil
}

func (d *decoder) skip(n uint64) {
	if d.advance(n) {
		_, d.err = d.r.Discard(int(n))
	}
}

func (d *decoder) bytes(n uint64) []byte {
	if !d.advance(n) {
		return nil
	}
	p := make([]byte, n)
	_, d.err = io.ReadFull(d.r, p)
	return p
}

// unsigned reads an integer of size bytes.
func (d *decoder) unsigned(size uint64) uint64 {
	var word [8]byte
	copy(word[:], d.bytes(size))
	return binary.LittleEndian.Uint64(word[:])
}

func (d *decoder) uint32() uint32 { return uint32(d.unsigned(4)) }

func (d *decoder) count(of string, limit uint64) uint64 {
	n := d.unsigned(8)
	if n > limit {
		d.fail(damaged("it claims %d %s", n, of))
		return 0
	}
	return n
}

func (d *decoder) name() string {
	return string(d.bytes(d.count("bytes in a name", maxName)))
}

// value reads a type and a value of it. It returns nil for what it skips.
func (d *decoder) value() any {
	switch kind := d.uint32(); kind {
	case valueArray:
		d.skipArray()
		return nil
	case valueString:
		n := d.unsigned(lengthSize)
		if n > maxText {
			d.skip(n)
			return nil
		}
		return string(d.bytes(n))
	default:
		return d.scalar(kind)
	}
}

func (d *decoder) scalarSize(kind uint32) uint64 {
	size, ok := scalarSizes[kind]
	if !ok {
		d.fail(damaged("unknown value type %d before byte %d", kind, d.position))
	}
	return size
}

// scalar returns a number of any width as an int64 or a float64.
func (d *decoder) scalar(kind uint32) any {
	size := d.scalarSize(kind)
	word := d.unsigned(size)
	switch kind {
	case valueBool:
		return word != 0
	case valueFloat32:
		return float64(math.Float32frombits(uint32(word)))
	case valueFloat64:
		return math.Float64frombits(word)
	case valueInt8, valueInt16, valueInt32, valueInt64:
		unused := 64 - 8*size
		return int64(word<<unused) >> unused
	}
	if word > math.MaxInt64 {
		return word // which no getter takes
	}
	return int64(word)
}

func (d *decoder) skipArray() {
	kind := d.uint32()
	n := d.count("elements in an array", maxHeader)
	if kind != valueString {
		d.skip(n * d.scalarSize(kind))
		return
	}
	for n > 0 && d.err == nil {
		n -= d.skipBufferedStrings(n)
		if n > 0 {
			d.skip(d.unsigned(lengthSize))
			n--
		}
	}
}

// skipBufferedStrings skips up to limit strings that lie whole in the
// buffer, and returns how many. A vocabulary and its merges are some 300,000
// strings, so this loop is most of what opening a model costs.
func (d *decoder) skipBufferedStrings(limit uint64) (n uint64) {
	buffered, _ := d.r.Peek(d.r.Buffered()) // cannot fail: the bytes are there
	rest := buffered
	for ; n < limit && len(rest) >= lengthSize; n++ {
		length := binary.LittleEndian.Uint64(rest)
		if length > uint64(len(rest)-lengthSize) {
			break
		}
		rest = rest[lengthSize+length:]
	}
	d.skip(uint64(len(buffered) - len(rest)))
	return n
}
