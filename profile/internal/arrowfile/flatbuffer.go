package arrowfile

import (
	"iter"
	"runtime"

	flatbuffers "github.com/google/flatbuffers/go"
)

// The slots of each flatbuffer table.
const (
	footerSchema       = 1
	footerDictionaries = 2
	footerBatches      = 3

	schemaEndianness = 0
	schemaFields     = 1
	schemaMetadata   = 2

	fieldName       = 0
	fieldTypeTag    = 2
	fieldType       = 3
	fieldDictionary = 4
	fieldChildren   = 5

	encodingID        = 0
	encodingIndexType = 1

	intBits        = 0
	floatPrecision = 0
	unionMode      = 0

	pairKey   = 0
	pairValue = 1

	messageVersion    = 0
	messageHeaderTag  = 1
	messageHeader     = 2
	messageBodyLength = 3
	messageMetadata   = 4

	batchLength         = 0
	batchNodes          = 1
	batchBuffers        = 2
	batchCompression    = 3
	batchVariadicCounts = 4

	compressionCodec = 0

	dictionaryID   = 0
	dictionaryData = 1
)

// Sizes in bytes of what flatbuffer vectors hold.
const (
	offsetSize = 4
	pairSize   = 16 // a FieldNode or a Buffer: two int64
	blockSize  = 24
)

// catchBounds, deferred, turns an offset that leads out of a flatbuffer into
// an error. The Go runtime for flatbuffers has no verifier and just panics.
func catchBounds(err *error, what string) {
	r := recover()
	if r == nil {
		return
	}
	if _, ok := r.(runtime.Error); !ok {
		panic(r)
	}
	*err = Damaged("%s cannot be decoded", what)
}

// A table is a flatbuffer table whose fields are addressed by slot.
type table struct{ flatbuffers.Table }

func root(b []byte) table {
	return table{flatbuffers.Table{Bytes: b[:len(b):len(b)], Pos: flatbuffers.GetUOffsetT(b)}}
}

// at returns where a slot's value is, or 0 if the slot is absent.
func (t table) at(slot int) flatbuffers.UOffsetT {
	offset := t.Offset(flatbuffers.VOffsetT(4 + 2*slot))
	if offset == 0 {
		return 0
	}
	return t.Pos + flatbuffers.UOffsetT(offset)
}

func (t table) has(slot int) bool { return t.at(slot) != 0 }

// number reads an integer of size bytes. Every default that is used here is 0.
func (t table) number(slot, size int) int64 {
	if !t.has(slot) {
		return 0
	}
	return int64(unsignedAt(t.Bytes[t.at(slot):], 0, size))
}

// child follows a slot to a table. Using an absent child is a bounds error.
func (t table) child(slot int) table {
	if !t.has(slot) {
		return table{}
	}
	return table{flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(t.at(slot))}}
}

// vector returns the bytes of a vector or string, which proves its length.
func (t table) vector(slot, size int) []byte {
	if !t.has(slot) {
		return nil
	}
	at := t.Indirect(t.at(slot))
	return t.Bytes[at:][offsetSize:][:int(t.GetUint32(at))*size]
}

// tables yields each table of a vector.
func (t table) tables(slot int) iter.Seq[table] {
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
