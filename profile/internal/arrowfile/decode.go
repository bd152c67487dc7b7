package arrowfile

import (
	"bytes"
	"fmt"
	"io"
	"math"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/bitutil"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const (
	// MaxRows is the most rows in a record batch, which is decoded whole.
	MaxRows = 1 << 21

	// maxBatchMetadata is in bytes. A buffer takes 16, and pyarrow gives an added
	// column of string views one for each 32 KiB of its text.
	maxBatchMetadata = 4 << 20
	bufferSlack      = 4096 // bytes of padding that a writer may leave in a buffer

	// Message.fbs's CompressionType. It writes uncompressed in place of a buffer's length too.
	uncompressed = -1
	codecLZ4     = 0
	codecZstd    = 1
)

// A Decoder reads columns from one record batch at a time. It is for one goroutine.
//
// It stands in for Arrow Go's reader, which decompresses every column, into new memory. On the
// three that reports need, kind, site and max_abs, this is about seven times faster on a real
// profile of format 1, and ten times on one that a Compressor made. BenchmarkReadThreeColumns in
// package profile compares the two readers. A Decoder also checks each length in the file before
// it allocates that much.
type Decoder struct {
	r    io.ReaderAt
	zstd *zstd.Decoder
	lz4  *lz4.Reader

	message     message
	checksum    []byte // within the message's metadata, or nil
	rows        int
	codec       int64
	nodes       []byte // a length and a count of nulls for each column
	buffers     []byte // an offset and a length for each buffer
	viewBuffers []byte // a count of further buffers for each column of views

	compressed, plain []byte // scratch
}

// NewDecoder returns a Decoder for the messages in r.
func NewDecoder(r io.ReaderAt) *Decoder {
	// With no stream to read, only an invalid option could fail.
	z, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
	return &Decoder{r: r, zstd: z, lz4: lz4.NewReader(nil)}
}

// A Batch is what a record batch says of itself.
type Batch struct {
	Rows     int
	Columns  int    // nested ones included
	Checksum string // empty if it has none
}

// Select moves to a record batch.
func (d *Decoder) Select(at Span) (_ Batch, err error) {
	defer catchBounds(&err, "a record batch")
	d.message, err = readMessage(d.r, at, ipc.MessageRecordBatch, maxBatchMetadata)
	if err != nil {
		return Batch{}, err
	}
	d.checksum = d.message.lookup(messageMetadata, checksumKey)
	err = d.readHeader(d.message.child(messageHeader))
	return Batch{Rows: d.rows, Columns: len(d.nodes) / pairSize, Checksum: string(d.checksum)}, err
}

func (d *Decoder) readHeader(batch table) error {
	rows := batch.number(batchLength, 8)
	d.nodes = batch.vector(batchNodes, pairSize)
	d.buffers = batch.vector(batchBuffers, pairSize)
	d.viewBuffers = batch.vector(batchVariadicCounts, arrow.Int64SizeBytes)
	if rows < 0 || int64At(d.nodes, 0) != rows {
		return Damaged("a record batch and its first column differ in length")
	}
	if rows > MaxRows {
		return fmt.Errorf("a record batch has %d rows, and the limit is %d: write it with max_chunksize=65536",
			rows, MaxRows)
	}
	d.rows = int(rows)
	d.codec = uncompressed
	if batch.has(batchCompression) {
		d.codec = batch.child(batchCompression).number(compressionCodec, 1)
	}
	return nil
}

// Column decodes a column, into dst if it fits.
func (d *Decoder) Column(f *Field, dst []int32) (_ []int32, err error) {
	defer catchBounds(&err, "a record batch")
	dst = resize(dst, d.rows)
	null := f.Type.Null()
	if f.Absent {
		for i := range dst {
			dst[i] = null
		}
		return dst, nil
	}
	validity := f.before.buffers
	for i := range f.before.views {
		validity += int(int64At(d.viewBuffers, i))
	}
	switch {
	case f.Type == Bool:
		err = d.bools(validity+1, dst)
	case f.width == arrow.Int32SizeBytes:
		dst, err = d.words(validity+1, dst)
	default:
		err = d.indices(validity+1, f.width, dst)
	}
	if err != nil {
		return nil, err
	}
	if int64At(d.nodes, 2*f.before.nodes) != int64(d.rows) {
		return nil, Damaged("a record batch and its column %s differ in length", f.Name)
	}
	if int64At(d.nodes, 2*f.before.nodes+1) == 0 {
		return dst, nil
	}
	return dst, d.fillNulls(validity, dst, null)
}

func (d *Decoder) words(buffer int, dst []int32) ([]int32, error) {
	raw, err := d.buffer(buffer, arrow.GetBytes(dst[:cap(dst)]), arrow.Int32SizeBytes*d.rows)
	if err != nil {
		return nil, err
	}
	return arrow.GetData[int32](raw)[:d.rows], nil
}

func (d *Decoder) indices(buffer, width int, dst []int32) (err error) {
	d.plain, err = d.buffer(buffer, d.plain, width*d.rows)
	if err != nil {
		return err
	}
	for i := range dst {
		dst[i] = int32(min(unsignedAt(d.plain, i, width), math.MaxInt32))
	}
	return nil
}

func (d *Decoder) bools(buffer int, dst []int32) (err error) {
	d.plain, err = d.buffer(buffer, d.plain, (d.rows+7)/8)
	if err != nil {
		return err
	}
	clear(dst)
	for at, bits := range d.plain {
		for i := 8 * at; bits != 0 && i < d.rows; i++ {
			dst[i] = int32(bits & 1)
			bits >>= 1
		}
	}
	return nil
}

func (d *Decoder) fillNulls(buffer int, dst []int32, null int32) (err error) {
	d.plain, err = d.buffer(buffer, d.plain, (d.rows+7)/8)
	if err != nil {
		return err
	}
	for i := range dst {
		if bitutil.BitIsNotSet(d.plain, i) {
			dst[i] = null
		}
	}
	return nil
}

// buffer decompresses buffer i, into dst if it fits. It must have at least
// need bytes, and at most bufferSlack more.
func (d *Decoder) buffer(i int, dst []byte, need int) ([]byte, error) {
	offset := int64At(d.buffers, 2*i)
	length := int64At(d.buffers, 2*i+1)
	body := d.message.body
	limit := int64(need + bufferSlack)
	// Neither codec grows its input by more than a small part.
	if offset < 0 || length < 0 || length > body.Length-offset || length > 2*limit {
		return nil, Damaged("a buffer lies outside its record batch, or is too long for it")
	}
	stored, err := readAt(d.r, d.compressed, body.Offset+offset, length)
	if err != nil {
		return nil, err
	}
	d.compressed = stored
	size := length
	codec := d.codec
	if codec != uncompressed && length > 0 {
		size = int64At(stored, 0)
		stored = stored[arrow.Int64SizeBytes:]
	}
	if size == uncompressed || length == 0 {
		size = int64(len(stored))
		codec = uncompressed
	}
	if size < int64(need) || size > limit {
		return nil, Damaged("a buffer of %d bytes stands where %d are due", size, need)
	}
	dst, err = d.decompress(codec, resize(dst, int(size)), stored)
	if err != nil {
		return nil, Damaged("a buffer does not decompress: %v", err)
	}
	return dst, nil
}

// decompress returns as many bytes as dst has, normally in dst.
func (d *Decoder) decompress(codec int64, dst, stored []byte) ([]byte, error) {
	switch codec {
	case uncompressed:
		copy(dst, stored)
		return dst, nil
	case codecLZ4:
		d.lz4.Reset(bytes.NewReader(stored))
		_, err := io.ReadFull(d.lz4, dst)
		return dst, err
	case codecZstd:
		out, err := d.zstd.DecodeAll(stored, dst[:0])
		if err == nil && len(out) != len(dst) {
			err = io.ErrUnexpectedEOF
		}
		return out, err
	}
	return nil, fmt.Errorf("unknown codec %d", codec)
}
