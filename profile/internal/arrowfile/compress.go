package arrowfile

import (
	"bytes"
	"encoding/binary"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/bitutil"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

// A Compressor has Arrow Go turn columns into record-batch messages with zstd. A record
// batch holds only a dictionary's indices, so its strings need not be known until [Join].
// A Compressor is for one goroutine.
type Compressor struct {
	fields []Field
	schema *arrow.Schema
	writer *ipc.Writer
	last   lastBatch
}

// NewCompressor returns a Compressor for the given columns.
func NewCompressor(fields []Field) *Compressor {
	stored := make([]arrow.Field, len(fields))
	for i, f := range fields {
		stored[i] = arrow.Field{Type: f.Type.storage(), Nullable: true}
	}
	c := &Compressor{fields: fields, schema: arrow.NewSchema(stored, nil)}
	c.writer = ipc.NewWriterWithPayloadWriter(&c.last,
		ipc.WithSchema(c.schema), ipc.WithZstd(), ipc.WithAllocator(new(recycler)))
	return c
}

// Compress appends to dst the message that holds the columns, and also returns its checksum.
func (c *Compressor) Compress(dst []byte, columns [][]int32) (message []byte, checksum string, err error) {
	arrays := make([]arrow.Array, len(columns))
	for i, values := range columns {
		arrays[i] = newArray(c.fields[i].Type, values)
	}
	if err := c.writer.Write(array.NewRecord(c.schema, arrays, -1)); err != nil {
		return nil, "", err
	}
	body := c.last.body.Bytes()
	metadata, checksum := addChecksum(c.last.metadata, body)
	dst = binary.LittleEndian.AppendUint32(dst, continuation)
	dst = binary.LittleEndian.AppendUint32(dst, uint32(len(metadata)))
	dst = append(dst, metadata...)
	return append(dst, body...), checksum, nil
}

// newArray copies no values but those of a Bool.
func newArray(t Type, values []int32) arrow.Array {
	data := arrow.GetBytes(values)
	nulls := 0
	for _, v := range values {
		if v == Null {
			nulls++
		}
	}
	var validity *memory.Buffer
	if nulls > 0 && nulls < len(values) { // with only nulls, Arrow Go makes the bitmap
		validity = memory.NewBufferBytes(bitmap(values, Null))
	}
	if t == Bool {
		data = bitmap(values, 0)
	}
	buffers := []*memory.Buffer{validity, memory.NewBufferBytes(data)}
	return array.MakeFromData(array.NewData(t.storage(), len(values), buffers, nil, nulls, 0))
}

// bitmap has a bit for each value, which is set unless the value is unset.
func bitmap(values []int32, unset int32) []byte {
	bits := make([]byte, bitutil.BytesForBits(int64(len(values))))
	for i, v := range values {
		if v != unset {
			bitutil.SetBit(bits, i)
		}
	}
	return bits
}

// lastBatch is an [ipc.PayloadWriter] that keeps the latest message. After a Write, that is
// the record batch.
type lastBatch struct {
	metadata []byte
	body     bytes.Buffer
}

func (*lastBatch) Start() error { return nil }
func (*lastBatch) Close() error { return nil }

func (l *lastBatch) WritePayload(p ipc.Payload) error {
	metadata := p.Meta()
	defer metadata.Release()
	l.metadata = append(l.metadata[:0], metadata.Bytes()...)
	l.body.Reset()
	return p.SerializeBody(&l.body)
}

// A recycler is a [memory.Allocator] that hands out again what was freed. Arrow Go asks for a
// buffer of each column's full size in every record batch, which would be 4 MiB of garbage.
type recycler struct{ free [][]byte }

func (r *recycler) Allocate(size int) []byte {
	var b []byte
	last := len(r.free) - 1
	if last >= 0 {
		b = r.free[last]
		r.free = r.free[:last]
	}
	b = resize(b, size)
	clear(b) // Arrow Go takes new memory as the bitmap of a column of nulls
	return b
}

func (r *recycler) Reallocate(size int, b []byte) []byte {
	if size <= len(b) {
		return b[:size]
	}
	return append(b, make([]byte, size-len(b))...)
}

func (r *recycler) Free(b []byte) { r.free = append(r.free, b) }
