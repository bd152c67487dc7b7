package arrowfile

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/bitutil"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	flatbuffers "github.com/google/flatbuffers/go"
	"github.com/klauspost/compress/zstd"
)

const (
	continuation = 0xFFFFFFFF // starts every message
	prefixSize   = 8          // the continuation and the length of the metadata
	codecLZ4     = 0
	codecZstd    = 1

	// checksumKey names, in a message's own metadata, the CRC-32C of the whole
	// message with blankChecksum in the checksum's place. It shows damage in
	// columns that a reader does not decompress.
	checksumKey   = "crc32c"
	blankChecksum = "00000000"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// An Encoder makes zstd record-batch messages, one column after another. It
// is for one goroutine.
type Encoder struct {
	zstd           *zstd.Encoder
	nodes, buffers [][2]int64
	body, bitmap   []byte
}

// NewEncoder returns an Encoder.
func NewEncoder() (*Encoder, error) {
	// Columns are either runs or noise, so a higher level or a longer window
	// costs time and memory and gains little.
	z, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest),
		zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(256<<10), zstd.WithAllLitEntropyCompression(true))
	return &Encoder{zstd: z}, err
}

// Floats adds a float32 column.
func (e *Encoder) Floats(values []float32) {
	e.column(len(values), 0, arrow.GetBytes(values))
}

// Ints adds an int32 column, or a dictionary's indices. A negative value is null.
func (e *Encoder) Ints(values []int32) {
	var anyBits, allBits int32 = 0, -1
	for _, v := range values {
		anyBits |= v
		allBits &= v
	}
	nulls := 0
	if anyBits < 0 {
		e.bitmap = append(e.bitmap[:0], make([]byte, bitutil.BytesForBits(int64(len(values))))...)
		if allBits >= 0 {
			for i, v := range values {
				e.bitmap[i/8] |= byte(^uint32(v)>>31) << (i % 8)
			}
		}
		nulls = len(values) - bitutil.CountSetBits(e.bitmap, 0, len(values))
	}
	e.column(len(values), nulls, arrow.GetBytes(values))
}

// Bools adds a bool column, which is true where a value is not 0.
func (e *Encoder) Bools(values []int32) {
	bits := make([]byte, bitutil.BytesForBits(int64(len(values))))
	for i, v := range values {
		if v != 0 {
			bitutil.SetBit(bits, i)
		}
	}
	e.column(len(values), 0, bits)
}

func (e *Encoder) column(rows, nulls int, data []byte) {
	e.nodes = append(e.nodes, [2]int64{int64(rows), int64(nulls)})
	if nulls > 0 {
		e.buffer(e.bitmap)
	} else {
		e.buffer(nil)
	}
	e.buffer(data)
}

func (e *Encoder) buffer(data []byte) {
	start := len(e.body)
	if len(data) > 0 {
		e.body = binary.LittleEndian.AppendUint64(e.body, uint64(len(data)))
		e.body = e.zstd.EncodeAll(data, e.body)
	}
	e.buffers = append(e.buffers, [2]int64{int64(start), int64(len(e.body) - start)})
	e.body = pad(e.body)
}

// Finish appends to dst the message that holds the columns added so far, and
// starts the next one.
func (e *Encoder) Finish(dst []byte) (_ []byte, checksum string) {
	meta := pad(slices.Clone(e.metadata()))
	sum := crc32.Update(crc32.Checksum(meta, castagnoli), castagnoli, e.body)
	checksum = fmt.Sprintf("%08x", sum)
	copy(root(meta).lookup(messageMetadata, checksumKey), checksum)

	dst = binary.LittleEndian.AppendUint32(dst, continuation)
	dst = binary.LittleEndian.AppendUint32(dst, uint32(len(meta)))
	dst = append(append(dst, meta...), e.body...)
	e.nodes, e.buffers, e.body = e.nodes[:0], e.buffers[:0], e.body[:0]
	return dst, checksum
}

func (e *Encoder) metadata() []byte {
	b := flatbuffers.NewBuilder(1024)
	nodes, buffers := pairs(b, e.nodes), pairs(b, e.buffers)

	b.StartObject(compressionCodec + 1)
	b.PrependInt8Slot(compressionCodec, codecZstd, 0)
	compression := b.EndObject()

	b.StartObject(batchCompression + 1)
	b.PrependInt64Slot(batchLength, e.nodes[0][0], 0)
	b.PrependUOffsetTSlot(batchNodes, nodes, 0)
	b.PrependUOffsetTSlot(batchBuffers, buffers, 0)
	b.PrependUOffsetTSlot(batchCompression, compression, 0)
	batch := b.EndObject()

	key, value := b.CreateString(checksumKey), b.CreateString(blankChecksum)
	b.StartObject(pairValue + 1)
	b.PrependUOffsetTSlot(pairKey, key, 0)
	b.PrependUOffsetTSlot(pairValue, value, 0)
	custom := b.CreateVectorOfTables([]flatbuffers.UOffsetT{b.EndObject()})

	b.StartObject(messageMetadata + 1)
	b.PrependInt16Slot(messageVersion, int16(ipc.MetadataV5), 0)
	b.PrependByteSlot(messageHeaderTag, byte(ipc.MessageRecordBatch), 0)
	b.PrependUOffsetTSlot(messageHeader, batch, 0)
	b.PrependInt64Slot(messageBodyLength, int64(len(e.body)), 0)
	b.PrependUOffsetTSlot(messageMetadata, custom, 0)
	b.Finish(b.EndObject())
	return b.FinishedBytes()
}

func pairs(b *flatbuffers.Builder, list [][2]int64) flatbuffers.UOffsetT {
	b.StartVector(pairSize, len(list), 8)
	for _, pair := range slices.Backward(list) {
		b.PrependInt64(pair[1])
		b.PrependInt64(pair[0])
	}
	return b.EndVector(len(list))
}

// pad extends b to the multiple of 8 bytes that the format asks for.
func pad(b []byte) []byte { return append(b, make([]byte, -len(b)&7)...) }
