package arrowfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v17/arrow/ipc"
)

const (
	// MaxFooter is the most bytes that a file's schema, with its metadata, and
	// its table of record batches may take.
	MaxFooter = 32 << 20
	maxFields = 256

	trailerSize = 10 // the footer's length, and the magic
	leaderSize  = 8  // the magic, padded
)

func footerTooLarge(size int64) error {
	return fmt.Errorf("its metadata takes %d bytes, and the limit is %d MiB", size, MaxFooter>>20)
}

// A Type is what a column holds, as far as this package can decode it.
type Type int

// The types.
const (
	Other      Type = iota
	Int32           // or uint32, as long as the values fit
	Float32         // single precision
	Dictionary      // of strings
	Bool
)

func (t Type) String() string {
	return [...]string{"another type", "int32", "float32", "a dictionary of strings", "bool"}[t]
}

// A Field describes one column.
type Field struct {
	Name string
	Type Type
	// Values are a dictionary's strings.
	Values []string

	node, buffer int   // its place among a record batch's nodes and buffers
	width        int   // bytes in a value or an index
	dictionary   int64 // its dictionary's id
	offsetWidth  int   // bytes in an offset into its dictionary's strings
}

// Encoded returns the Field of column i of an Encoder's messages.
func Encoded(i int, name string, t Type, values []string) Field {
	return Field{Name: name, Type: t, Values: values, node: i, buffer: 2 * i, width: 4}
}

// AppendLayout appends all that decides what a Decoder makes of f in a batch.
func (f *Field) AppendLayout(dst []byte) []byte {
	return fmt.Appendf(dst, "%q %d %d %d %q\n", f.Name, f.node, f.buffer, f.width, f.Values)
}

// A Footer is a file's table of contents.
type Footer struct {
	// Metadata is the schema's metadata under the key that was asked for.
	Metadata []byte
	Batches  []Span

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
		return nil, damaged("it is cut short, and lacks Arrow's footer")
	}
	length := int64(binary.LittleEndian.Uint32(trailer))
	start := size - trailerSize - length
	if start < leaderSize {
		return nil, damaged("its footer is longer than the file")
	}
	if length > MaxFooter {
		return nil, footerTooLarge(length)
	}
	raw, err := readAt(r, nil, start, length)
	if err != nil {
		return nil, err
	}
	t := root(raw)
	f := &Footer{schema: t.child(footerSchema), Batches: spans(t, footerBatches), dictionaries: spans(t, footerDictionaries)}
	if !inOrder(f.Batches, start) || !inOrder(f.dictionaries, start) {
		return nil, damaged("its footer lists messages that overlap or lie outside the file")
	}
	if f.Metadata = f.schema.lookup(schemaMetadata, key); f.Metadata == nil {
		return f, nil
	}
	// A file holds its schema twice, and other readers may take either.
	first, err := LeadingMetadata(r, start, key)
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(f.Metadata, first) {
		return nil, damaged("the two copies of its metadata differ")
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
		list[i] = Span{int64At(block, 0), int64(binary.LittleEndian.Uint32(block[8:])) + int64At(block, 2)}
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

// Fields returns the file's columns, with their dictionaries read from r.
func (f *Footer) Fields(r io.ReaderAt) (fields []Field, err error) {
	defer catchBounds(&err, "its schema")
	if f.schema.number(schemaEndianness, 2) != 0 {
		return nil, errors.New("it is big-endian")
	}
	buffer := 0
	for t := range f.schema.tables(schemaFields) {
		if len(fields) == maxFields {
			return nil, fmt.Errorf("it has more than %d Arrow columns", maxFields)
		}
		field, buffers := readField(t)
		if buffers < 0 {
			return nil, fmt.Errorf("its Arrow column %q is of a nested or view type", field.Name)
		}
		field.node, field.buffer = len(fields), buffer
		fields, buffer = append(fields, field), buffer+buffers
	}
	return fields, readDictionaries(r, f.dictionaries, fields)
}

// Tags of Schema.fbs's Type union.
const (
	tagNull, tagInt, tagFloat, tagBinary, tagUtf8, tagInterval = 1, 2, 3, 4, 5, 11
	tagFixedBinary, tagDuration, tagLargeBinary, tagLargeUtf8  = 15, 18, 19, 20

	tagBool = 6

	singlePrecision = 1
	maxNameLength   = 256
)

// readField also returns how many buffers the column has, or -1 if that takes
// more than its type to tell.
func readField(t table) (Field, int) {
	name := t.vector(fieldName, 1)
	f := Field{Name: string(name[:min(len(name), maxNameLength)]), width: 4}
	tag := t.number(fieldTypeTag, 1)
	switch {
	case t.at(fieldDictionary) != 0:
		encoding := t.child(fieldDictionary)
		f.dictionary = encoding.number(encodingID, 8)
		if encoding.at(encodingIndexType) != 0 {
			f.width = int(encoding.child(encodingIndexType).number(intBits, 4) / 8)
		}
		f.offsetWidth = map[int64]int{tagUtf8: 4, tagLargeUtf8: 8}[tag]
		if f.offsetWidth != 0 && (f.width == 1 || f.width == 2 || f.width == 4 || f.width == 8) {
			f.Type = Dictionary
		}
	case tag == tagInt && t.child(fieldType).number(intBits, 4) == 32:
		f.Type = Int32
	case tag == tagFloat && t.child(fieldType).number(floatPrecision, 2) == singlePrecision:
		f.Type = Float32
	case tag == tagBool:
		f.Type = Bool
	case tag == tagNull:
		return f, 0
	case tag == tagBinary, tag == tagUtf8, tag == tagLargeBinary, tag == tagLargeUtf8:
		return f, 3
	case tag > tagInterval && tag != tagFixedBinary && tag != tagDuration:
		return f, -1
	}
	return f, 2
}

// int64At returns the i-th int64 of b.
func int64At(b []byte, i int) int64 { return int64(binary.LittleEndian.Uint64(b[8*i:])) }

// readAt reads length bytes, into buf if they fit.
func readAt(r io.ReaderAt, buf []byte, offset, length int64) ([]byte, error) {
	buf = resize(buf, int(length))
	n, err := r.ReadAt(buf, offset)
	switch {
	case n == len(buf):
		return buf, nil
	case errors.Is(err, io.EOF):
		return nil, damaged("it is cut short")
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
