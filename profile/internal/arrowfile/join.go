package arrowfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

// Join writes an Arrow file with the given fields and schema metadata. Its record batches are
// messages that a Compressor made, copied from src. Arrow Go's FileWriter takes only records,
// and would have them all decompressed and compressed again.
func Join(dst io.Writer, fields []Field, metadata map[string]string, src io.ReadSeeker, messages []Span) error {
	head, footer, err := headAndFooter(emptyRecord(fields, metadata))
	if err != nil {
		return err
	}
	// A flatbuffer's offsets point forward, so a new table of blocks can follow
	// the footer. Its elements must be aligned to 8 bytes, after a count of 4.
	slot := root(footer).at(footerBatches)
	footer = append(pad(footer), 0, 0, 0, 0)
	binary.LittleEndian.PutUint32(footer[slot:], uint32(len(footer))-uint32(slot))
	footer = binary.LittleEndian.AppendUint32(footer, uint32(len(messages)))
	size := len(footer) + blockSize*len(messages)
	if size > MaxFooter {
		return footerTooLarge(int64(size))
	}

	if _, err := dst.Write(head); err != nil {
		return err
	}
	offset := int64(len(head))
	for _, m := range messages {
		meta, err := copyMessage(dst, src, m)
		if err != nil {
			return err
		}
		for _, v := range []int64{offset, meta, m.Length - meta} {
			footer = binary.LittleEndian.AppendUint64(footer, uint64(v))
		}
		offset += m.Length
	}
	endOfStream := binary.LittleEndian.AppendUint64(nil, continuation)
	footer = binary.LittleEndian.AppendUint32(footer, uint32(len(footer)))
	footer = append(footer, ipc.Magic...)
	_, err = dst.Write(append(endOfStream, footer...))
	return err
}

// endsWithBatches reports whether a footer's table of record batches is the last thing in it,
// as Join leaves it. Arrow's libraries build a footer from its end, and start with the schema
// or the dictionaries.
func endsWithBatches(footer table) bool {
	if !footer.has(footerBatches) {
		return false
	}
	start := int(footer.Indirect(footer.at(footerBatches))) + offsetSize
	return start+len(footer.vector(footerBatches, blockSize)) == len(footer.Bytes)
}

// copyMessage returns the length of the message's prefix and metadata.
func copyMessage(dst io.Writer, src io.ReadSeeker, m Span) (int64, error) {
	var prefix [prefixSize]byte
	if _, err := src.Seek(m.Offset, io.SeekStart); err != nil {
		return 0, err
	}
	if _, err := io.ReadFull(io.TeeReader(src, dst), prefix[:]); err != nil {
		return 0, err
	}
	_, err := io.CopyN(dst, src, m.Length-prefixSize) // between files, the kernel copies
	return prefixSize + int64(binary.LittleEndian.Uint32(prefix[4:])), err
}

// emptyRecord returns a record of no rows, with the fields' schema and dictionaries.
func emptyRecord(fields []Field, metadata map[string]string) arrow.Record {
	var schema []arrow.Field
	var arrays []arrow.Array
	for _, f := range fields {
		a := array.NewBuilder(memory.DefaultAllocator, f.Type.storage()).NewArray()
		if f.Type == Dictionary {
			names := array.NewStringBuilder(memory.DefaultAllocator)
			names.AppendValues(f.Values, nil)
			encoding := &arrow.DictionaryType{IndexType: a.DataType(), ValueType: names.Type()}
			a = array.NewDictionaryArray(encoding, a, names.NewArray())
		}
		schema = append(schema, arrow.Field{Name: f.Name, Type: a.DataType(), Nullable: true})
		arrays = append(arrays, a)
	}
	return array.NewRecord(arrow.NewSchema(schema, new(arrow.MetadataFrom(metadata))), arrays, 0)
}

// headAndFooter has Arrow Go write a record as a file, and returns what stands before
// its record batch, and its footer.
func headAndFooter(record arrow.Record) (head, footer []byte, err error) {
	var file appendOnly
	w, err := ipc.NewFileWriter(&file, ipc.WithSchema(record.Schema()))
	if err != nil {
		return nil, nil, err
	}
	if err := errors.Join(w.Write(record), w.Close()); err != nil {
		return nil, nil, fmt.Errorf("encoding the schema: %w", err)
	}
	b := file.Bytes()
	end := len(b) - trailerSize
	footer = b[end-int(binary.LittleEndian.Uint32(b[end:])) : end]
	return b[:spans(root(footer), footerBatches)[0].Offset], footer, nil
}

// appendOnly is a buffer for Arrow Go's FileWriter, which seeks only to ask
// where it is.
type appendOnly struct{ bytes.Buffer }

func (a *appendOnly) Seek(offset int64, whence int) (int64, error) {
	if offset != 0 || whence != io.SeekCurrent {
		return 0, errors.ErrUnsupported
	}
	return int64(a.Len()), nil
}
