// Package arrowfile does the three things with Arrow IPC files that Arrow Go
// cannot: it compresses a record batch before the file's dictionaries are
// known, joins such batches into a file, and reads single columns back without
// trusting any length in the file. Arrow Go still writes the schema and the
// dictionaries.
//
// It handles flat tables of numbers and dictionary-encoded strings, on
// little-endian hosts. Slot numbers and enum values are those of the Arrow
// format's File.fbs, Message.fbs and Schema.fbs.
package arrowfile

import (
	"errors"
	"fmt"
	"runtime"

	flatbuffers "github.com/google/flatbuffers/go"
)

// The slots of each flatbuffer table.
const (
	footerSchema, footerDictionaries, footerBatches = 1, 2, 3

	schemaEndianness, schemaFields, schemaMetadata = 0, 1, 2

	fieldName, fieldTypeTag, fieldType, fieldDictionary = 0, 2, 3, 4

	encodingID, encodingIndexType = 0, 1

	intBits, floatPrecision = 0, 0

	pairKey, pairValue = 0, 1

	messageVersion, messageHeaderTag, messageHeader, messageBodyLength, messageMetadata = 0, 1, 2, 3, 4

	batchLength, batchNodes, batchBuffers, batchCompression = 0, 1, 2, 3

	compressionCodec = 0

	dictionaryID, dictionaryData = 0, 1
)

// Sizes in bytes of what flatbuffer vectors hold.
const (
	offsetSize = 4
	pairSize   = 16 // a FieldNode or a Buffer: two int64
	blockSize  = 24
)

// ErrDamaged is wrapped by every error that bad bytes cause.
var ErrDamaged = errors.New("damaged")

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// catchBounds, deferred, turns an offset that leads out of a flatbuffer into
// an error. The Go runtime for flatbuffers has no verifier and just panics.
func catchBounds(err *error, what string) {
	if r := recover(); r != nil {
		if _, ok := r.(runtime.Error); !ok {
			panic(r)
		}
		*err = damaged("%s cannot be decoded", what)
	}
}

// A table is a flatbuffer table whose fields are addressed by slot.
type table struct{ flatbuffers.Table }

func root(b []byte) table {
	return table{flatbuffers.Table{Bytes: b[:len(b):len(b)], Pos: flatbuffers.GetUOffsetT(b)}}
}

// at returns where a slot's value is, or 0 if the slot is absent.
func (t table) at(slot int) flatbuffers.UOffsetT {
	if o := t.Offset(flatbuffers.VOffsetT(4 + 2*slot)); o != 0 {
		return t.Pos + flatbuffers.UOffsetT(o)
	}
	return 0
}

// number reads an integer of size bytes. Every default that is used here is 0.
func (t table) number(slot, size int) int64 {
	var raw [8]byte
	if at := int(t.at(slot)); at != 0 {
		copy(raw[:], t.Bytes[at:at+size])
	}
	return flatbuffers.GetInt64(raw[:])
}

// child follows a slot to a table. Using an absent child is a bounds error.
func (t table) child(slot int) table {
	if t.at(slot) == 0 {
		return table{}
	}
	return table{flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(t.at(slot))}}
}

// vector returns the bytes of a vector or string, which proves its length.
func (t table) vector(slot, size int) []byte {
	if t.at(slot) == 0 {
		return nil
	}
	at := t.Indirect(t.at(slot))
	return t.Bytes[at:][offsetSize:][:int(t.GetUint32(at))*size]
}

// tables yields each table of a vector.
func (t table) tables(slot int) func(func(table) bool) {
	return func(yield func(table) bool) {
		for i := range len(t.vector(slot, offsetSize)) / offsetSize {
			at := t.Indirect(t.at(slot)) + flatbuffers.UOffsetT(offsetSize*(1+i))
			if !yield(table{flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(at)}}) {
				return
			}
		}
	}
}

// lookup returns the value under key in a vector of KeyValue, or nil.
func (t table) lookup(slot int, key string) []byte {
	for pair := range t.tables(slot) {
		if string(pair.vector(pairKey, 1)) == key {
			return pair.vector(pairValue, 1)
		}
	}
	return nil
}
