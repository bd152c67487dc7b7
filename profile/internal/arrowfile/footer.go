package arrowfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v17/arrow/ipc"
)

const (
	// MaxFooter is the most bytes that a file's schema, with its metadata, and
	// its table of record batches may take.
	MaxFooter = 32 << 20

	trailerSize = 10 // the footer's length, and the magic
	leaderSize  = 8  // the magic, padded
)

func footerTooLarge(size int64) error {
	return fmt.Errorf("its metadata takes %d bytes, and the limit is %d MiB", size, MaxFooter>>20)
}

// A Footer is a file's table of contents.
type Footer struct {
	// Metadata is the schema's metadata under the key that was asked for.
	Metadata []byte
	Batches  []Span
	// Joined says that [Join] wrote the file. Another tool may have copied the checksums
	// of the record batches, but they are not those of the bytes that it wrote.
	Joined bool

	schema       table
	dictionaries []Span
}

// ReadFooter reads the footer of a file that starts with Arrow's magic.
func ReadFooter(r io.ReaderAt, size int64, key string) (_ *Footer, err error) {
	defer catchBounds(&err, "its footer")
	trailer, err := readAt(r, nil, max(0, size-trailerSize), min(size, trailerSize))
	if err != nil {
		return nil, err
	}
	if size < leaderSize+trailerSize || !bytes.HasSuffix(trailer, ipc.Magic) {
		return nil, Damaged("it is cut short, and lacks Arrow's footer")
	}
	length := int64(binary.LittleEndian.Uint32(trailer))
	start := size - trailerSize - length
	if start < leaderSize {
		return nil, Damaged("its footer is longer than the file")
	}
	if length > MaxFooter {
		return nil, footerTooLarge(length)
	}
	raw, err := readAt(r, nil, start, length)
	if err != nil {
		return nil, err
	}
	t := root(raw)
	f := &Footer{
		Batches:      spans(t, footerBatches),
		Joined:       endsWithBatches(t),
		schema:       t.child(footerSchema),
		dictionaries: spans(t, footerDictionaries),
	}
	if !inOrder(f.Batches, start) || !inOrder(f.dictionaries, start) {
		return nil, Damaged("its footer lists messages that overlap or lie outside the file")
	}
	f.Metadata = f.schema.lookup(schemaMetadata, key)
	if f.Metadata == nil {
		return f, nil
	}
	// A file holds its schema twice, and other readers may take either.
	first, err := LeadingMetadata(r, start, key)
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(f.Metadata, first) {
		return nil, Damaged("the two copies of its metadata differ")
	}
	return f, nil
}

// LeadingMetadata returns the metadata under key of the schema that starts a file
// and ends before end, or nil.
func LeadingMetadata(r io.ReaderAt, end int64, key string) (_ []byte, err error) {
	defer catchBounds(&err, "its schema")
	first, err := readMessage(r, Span{leaderSize, end - leaderSize}, ipc.MessageSchema, MaxFooter)
	if err != nil {
		return nil, err
	}
	return first.child(messageHeader).lookup(schemaMetadata, key), nil
}

func spans(footer table, slot int) []Span {
	raw := footer.vector(slot, blockSize)
	list := make([]Span, len(raw)/blockSize)
	for i := range list {
		block := raw[i*blockSize:]
		metadataLength := int64(binary.LittleEndian.Uint32(block[8:]))
		bodyLength := int64At(block, 2)
		list[i] = Span{Offset: int64At(block, 0), Length: metadataLength + bodyLength}
	}
	return list
}

func inOrder(list []Span, end int64) bool {
	next := int64(leaderSize)
	for _, s := range list {
		if s.Offset < next || s.Length < 0 || s.Length > end-s.Offset {
			return false
		}
		next = s.Offset + s.Length
	}
	return true
}
