package arrowfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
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
	// Null is what Decoder.Ints gives for a null.
	Null = -1

	maxBatchMetadata = 64 << 10 // bytes; maxFields columns take 16 KiB
	maxDictionaries  = 32 << 20 // bytes of memory, over all of a file's dictionaries
	stringHeader     = 16       // bytes that Go spends on each string
	bufferSlack      = 4096     // bytes of padding that a writer may leave in a buffer
	verifyStep       = 256 << 10
	uncompressed     = -1
)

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
		return message{}, damaged("no Arrow message starts at byte %d", within.Offset)
	}
	raw, err := readAt(r, nil, within.Offset+prefixSize, length)
	if err != nil {
		return message{}, err
	}
	m := message{table: root(raw)}
	m.body = Span{within.Offset + prefixSize + length, m.number(messageBodyLength, 8)}
	if m.number(messageHeaderTag, 1) != int64(want) || m.body.Length < 0 || m.body.Length > room {
		return message{}, damaged("the message at byte %d is not what the file says", within.Offset)
	}
	return m, nil
}

// A Decoder reads columns from one record batch at a time. It is for one
// goroutine.
type Decoder struct {
	r    io.ReaderAt
	zstd *zstd.Decoder
	lz4  *lz4.Reader

	message        message
	rows           int
	codec          int64
	nodes, buffers []byte

	packed, plain []byte // scratch
}

// NewDecoder returns a Decoder for the messages in r.
func NewDecoder(r io.ReaderAt) (*Decoder, error) {
	z, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
	return &Decoder{r: r, zstd: z, lz4: lz4.NewReader(nil)}, err
}

// Select moves to a record batch and returns its number of rows.
func (d *Decoder) Select(batch Span) (rows int, err error) {
	defer catchBounds(&err, "a record batch")
	if d.message, err = readMessage(d.r, batch, ipc.MessageRecordBatch, maxBatchMetadata); err != nil {
		return 0, err
	}
	err = d.enter(d.message.child(messageHeader))
	return d.rows, err
}

func (d *Decoder) enter(batch table) error {
	rows := batch.number(batchLength, 8)
	d.nodes, d.buffers = batch.vector(batchNodes, pairSize), batch.vector(batchBuffers, pairSize)
	if rows < 0 || int64At(d.nodes, 0) != rows {
		return damaged("a record batch and its first column differ in length")
	}
	if rows > MaxRows {
		return fmt.Errorf("a record batch has %d rows, and the limit is %d: write it with max_chunksize=65536", rows, MaxRows)
	}
	d.rows, d.codec = int(rows), uncompressed
	if batch.at(batchCompression) != 0 {
		d.codec = batch.child(batchCompression).number(compressionCodec, 1)
	}
	return nil
}

// Checksum returns what Verify holds the record batch to, or "" if it has none.
func (d *Decoder) Checksum() (_ string, err error) {
	defer catchBounds(&err, "a record batch")
	return string(d.message.lookup(messageMetadata, checksumKey)), nil
}

// Verify holds the record batch to its checksum, if it has one.
func (d *Decoder) Verify() (err error) {
	defer catchBounds(&err, "a record batch")
	stored := d.message.lookup(messageMetadata, checksumKey)
	if stored == nil {
		return nil
	}
	want := string(stored)
	copy(stored, blankChecksum)
	sum := crc32.Checksum(d.message.Bytes, castagnoli)
	copy(stored, want)
	body := d.message.body
	for done := int64(0); done < body.Length; done += verifyStep {
		if d.packed, err = readAt(d.r, d.packed, body.Offset+done, min(verifyStep, body.Length-done)); err != nil {
			return err
		}
		sum = crc32.Update(sum, castagnoli, d.packed)
	}
	if fmt.Sprintf("%08x", sum) != want {
		return damaged("the record batch before byte %d fails its checksum", body.Offset+body.Length)
	}
	return nil
}

// Floats decodes a Float32 column, into dst if it fits. A null becomes NaN.
func (d *Decoder) Floats(f *Field, dst []float32) (_ []float32, err error) {
	defer catchBounds(&err, "a record batch")
	raw, err := d.buffer(f.buffer+1, arrow.GetBytes(dst[:cap(dst)]), 4*d.rows)
	if err != nil {
		return nil, err
	}
	dst = arrow.GetData[float32](raw)[:d.rows]
	return dst, fillNulls(d, f, dst, float32(math.NaN()))
}

// Ints decodes an Int32 column or a Dictionary's indices, into dst if it fits.
func (d *Decoder) Ints(f *Field, dst []int32) (_ []int32, err error) {
	defer catchBounds(&err, "a record batch")
	if f.width == 4 {
		raw, err := d.buffer(f.buffer+1, arrow.GetBytes(dst[:cap(dst)]), 4*d.rows)
		if err != nil {
			return nil, err
		}
		dst = arrow.GetData[int32](raw)[:d.rows]
		return dst, fillNulls(d, f, dst, Null)
	}
	if d.plain, err = d.buffer(f.buffer+1, d.plain, f.width*d.rows); err != nil {
		return nil, err
	}
	dst = resize(dst, d.rows)
	for i := range dst {
		dst[i] = int32(min(unsignedAt(d.plain, i, f.width), math.MaxInt32))
	}
	return dst, fillNulls(d, f, dst, Null)
}

// Bools decodes a Bool column as 0 and 1, into dst if it fits. A null becomes 0,
// as does every row of a Field that the file lacks.
func (d *Decoder) Bools(f *Field, dst []int32) (_ []int32, err error) {
	defer catchBounds(&err, "a record batch")
	dst = resize(dst, d.rows)
	if clear(dst); f.Type != Bool {
		return dst, nil
	}
	if d.plain, err = d.buffer(f.buffer+1, d.plain, (d.rows+7)/8); err != nil {
		return nil, err
	}
	for at, set := range d.plain {
		for i := 8 * at; set != 0 && i < d.rows; i, set = i+1, set>>1 {
			dst[i] = int32(set & 1)
		}
	}
	return dst, fillNulls(d, f, dst, 0)
}

func unsignedAt(b []byte, i, width int) uint64 {
	var raw [8]byte
	copy(raw[:], b[i*width:(i+1)*width])
	return binary.LittleEndian.Uint64(raw[:])
}

func fillNulls[T any](d *Decoder, f *Field, values []T, null T) (err error) {
	if int64At(d.nodes, 2*f.node) != int64(d.rows) {
		return damaged("a record batch and its column %s differ in length", f.Name)
	}
	if int64At(d.nodes, 2*f.node+1) == 0 {
		return nil
	}
	if d.plain, err = d.buffer(f.buffer, d.plain, (d.rows+7)/8); err != nil {
		return err
	}
	for i := range values {
		if bitutil.BitIsNotSet(d.plain, i) {
			values[i] = null
		}
	}
	return nil
}

// buffer decompresses buffer i, into dst if it fits. It must have at least
// need bytes, and at most bufferSlack more.
func (d *Decoder) buffer(i int, dst []byte, need int) ([]byte, error) {
	offset, length, body := int64At(d.buffers, 2*i), int64At(d.buffers, 2*i+1), d.message.body
	limit := int64(need + bufferSlack)
	// Neither codec grows its input by more than a small part.
	if offset < 0 || length < 0 || length > body.Length-offset || length > 2*limit {
		return nil, damaged("a buffer lies outside its record batch, or is too long for it")
	}
	packed, err := readAt(d.r, d.packed, body.Offset+offset, length)
	if err != nil {
		return nil, err
	}
	d.packed = packed
	size, codec := length, int64(uncompressed)
	if d.codec != uncompressed && length > 0 {
		if size, packed = int64At(packed, 0), packed[8:]; size == uncompressed {
			size = length - 8
		} else {
			codec = d.codec
		}
	}
	if size < int64(need) || size > limit {
		return nil, damaged("a buffer of %d bytes stands where %d are due", size, need)
	}
	dst = resize(dst, int(size))
	if err := d.decompress(codec, dst, packed); err != nil {
		return nil, damaged("a buffer does not decompress: %v", err)
	}
	return dst, nil
}

// decompress fills dst.
func (d *Decoder) decompress(codec int64, dst, packed []byte) error {
	switch codec {
	case uncompressed:
		copy(dst, packed)
		return nil
	case codecLZ4:
		d.lz4.Reset(bytes.NewReader(packed))
		_, err := io.ReadFull(d.lz4, dst)
		return err
	case codecZstd:
		out, err := d.zstd.DecodeAll(packed, dst[:0])
		if err != nil {
			return err
		}
		if len(out) != len(dst) {
			return io.ErrUnexpectedEOF
		}
		if len(out) > 0 && &out[0] != &dst[0] {
			copy(dst, out)
		}
		return nil
	}
	return fmt.Errorf("unknown codec %d", codec)
}

// readDictionaries fills in the Values of fields. In a file, a second message
// for one dictionary can only add to it.
func readDictionaries(r io.ReaderAt, messages []Span, fields []Field) error {
	d, err := NewDecoder(r)
	if err != nil {
		return err
	}
	room := maxDictionaries
	for _, span := range messages {
		if d.message, err = readMessage(r, span, ipc.MessageDictionaryBatch, maxBatchMetadata); err != nil {
			return err
		}
		header := d.message.child(messageHeader)
		for i := range fields {
			f := &fields[i]
			if f.Type != Dictionary || f.dictionary != header.number(dictionaryID, 8) {
				continue
			}
			if err := d.enter(header.child(dictionaryData)); err != nil {
				return err
			}
			if room, err = d.strings(f, room); err != nil {
				return err
			}
		}
	}
	return nil
}

// strings adds the current batch to f's Values, and returns the room left.
func (d *Decoder) strings(f *Field, room int) (int, error) {
	if d.rows == 0 {
		return room, nil
	}
	offsets, err := d.buffer(1, nil, (d.rows+1)*f.offsetWidth)
	if err != nil {
		return 0, err
	}
	size := int(min(unsignedAt(offsets, d.rows, f.offsetWidth), maxDictionaries))
	if room -= size + stringHeader*d.rows; room < 0 {
		return 0, damaged("its dictionaries take more than %d MiB", maxDictionaries>>20)
	}
	raw, err := d.buffer(2, nil, size)
	if err != nil {
		return 0, err
	}
	text := string(raw)
	for i := range d.rows {
		f.Values = append(f.Values, text[unsignedAt(offsets, i, f.offsetWidth):unsignedAt(offsets, i+1, f.offsetWidth)])
	}
	return room, nil
}
