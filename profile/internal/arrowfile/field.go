package arrowfile

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
)

// A Type is what a column holds, as far as this package can decode it.
type Type int

// The types, and what each int32 of a column then is.
const (
	Other      Type = iota
	Int32           // the value; uint32 is read too, as long as the values fit
	Float32         // the value's bits
	Dictionary      // an index into strings
	Bool            // 0 or 1
)

// Null stands for a null. As the bits of a float32, it is a NaN.
const Null = -1

// Null returns what a null of the type is read as.
func (t Type) Null() int32 {
	if t == Bool {
		return 0
	}
	return Null
}

func (t Type) String() string {
	return [...]string{
		Other: "another type", Int32: "int32", Float32: "float32", Dictionary: "a dictionary of strings", Bool: "bool",
	}[t]
}

// storage returns the Arrow type of what a record batch holds of the column.
func (t Type) storage() arrow.DataType {
	switch t {
	case Float32:
		return arrow.PrimitiveTypes.Float32
	case Bool:
		return arrow.FixedWidthTypes.Boolean
	}
	return arrow.PrimitiveTypes.Int32
}

// A Field describes one column.
type Field struct {
	Name string
	Type Type
	// Values are a dictionary's strings.
	Values []string
	// Absent says that the file lacks the column, which is then read as nulls.
	Absent bool

	before      extent // of the columns before it
	width       int    // bytes in a value or an index
	dictionary  int64  // its dictionary's id
	offsetWidth int    // bytes in an offset into its dictionary's strings
}

// An extent is what some columns take up of a record batch's lists.
type extent struct {
	nodes   int
	buffers int
	views   int // columns of string or binary views; each batch says how many more buffers they have
}

// WrittenField returns the Field of column i of a Compressor's messages.
func WrittenField(i int, name string, t Type, values []string) Field {
	return Field{Name: name, Type: t, Values: values, before: extent{nodes: i, buffers: 2 * i}, width: 4}
}

// AppendLayout appends all that decides what a Decoder makes of f in a Compressor's message.
func (f *Field) AppendLayout(dst []byte) []byte {
	return fmt.Appendf(dst, "%q %d %d %d %q\n", f.Name, f.before.nodes, f.before.buffers, f.width, f.Values)
}

const (
	maxFields     = 256 // nested ones included
	maxNameLength = 256 // bytes

	singlePrecision = 1 // of Schema.fbs's Precision
	denseUnion      = 1 // of its UnionMode
)

// The tags of Schema.fbs's Type union.
const (
	tagNull = iota + 1
	tagInt
	tagFloat
	tagBinary
	tagUtf8
	tagBool
	tagDecimal
	tagDate
	tagTime
	tagTimestamp
	tagInterval
	tagList
	tagStruct
	tagUnion
	tagFixedSizeBinary
	tagFixedSizeList
	tagMap
	tagDuration
	tagLargeBinary
	tagLargeUtf8
	tagLargeList
	tagRunEndEncoded
	tagBinaryView
	tagUtf8View
	tagListView
	tagLargeListView
)

// Fields returns the file's columns, without the strings of their dictionaries.
func (f *Footer) Fields() (fields []Field, err error) {
	defer catchBounds(&err, "its schema")
	if f.schema.number(schemaEndianness, 2) != 0 {
		return nil, errors.New("it is big-endian")
	}
	var taken extent
	for t := range f.schema.tables(schemaFields) {
		field := readField(t)
		field.before = taken
		fields = append(fields, field)
		if err := taken.add(t); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

func nameOf(field table) string {
	name := field.vector(fieldName, 1)
	return string(name[:min(len(name), maxNameLength)])
}

func readField(t table) Field {
	f := Field{Name: nameOf(t), width: 4}
	tag := t.number(fieldTypeTag, 1)
	switch {
	case t.has(fieldDictionary):
		f.readEncoding(t.child(fieldDictionary), tag)
	case tag == tagInt && t.child(fieldType).number(intBits, 4) == 32:
		f.Type = Int32
	case tag == tagFloat && t.child(fieldType).number(floatPrecision, 2) == singlePrecision:
		f.Type = Float32
	case tag == tagBool:
		f.Type = Bool
	}
	return f
}

func (f *Field) readEncoding(encoding table, valueTag int64) {
	f.dictionary = encoding.number(encodingID, 8)
	if encoding.has(encodingIndexType) {
		f.width = int(encoding.child(encodingIndexType).number(intBits, 4) / 8)
	}
	switch valueTag {
	case tagUtf8:
		f.offsetWidth = 4
	case tagLargeUtf8:
		f.offsetWidth = 8
	default:
		return
	}
	if slices.Contains([]int{1, 2, 4, 8}, f.width) {
		f.Type = Dictionary
	}
}

// add counts a column and its children, by the table of buffers in Arrow's columnar format.
func (e *extent) add(field table) error {
	e.nodes++
	if e.nodes > maxFields {
		return fmt.Errorf("it has more than %d Arrow columns", maxFields)
	}
	if field.has(fieldDictionary) {
		e.buffers += 2 // its values and their children are in another message
		return nil
	}
	switch field.number(fieldTypeTag, 1) {
	case tagNull, tagRunEndEncoded:
	case tagStruct, tagFixedSizeList:
		e.buffers++
	case tagInt, tagFloat, tagBool, tagDecimal, tagDate, tagTime, tagTimestamp, tagInterval, tagDuration,
		tagFixedSizeBinary, tagList, tagLargeList, tagMap:
		e.buffers += 2
	case tagBinary, tagUtf8, tagLargeBinary, tagLargeUtf8, tagListView, tagLargeListView:
		e.buffers += 3
	case tagBinaryView, tagUtf8View:
		e.buffers += 2
		e.views++
	case tagUnion:
		e.buffers++
		if field.child(fieldType).number(unionMode, 2) == denseUnion {
			e.buffers++
		}
	default:
		return fmt.Errorf("its Arrow column %q is of an unknown type; drop that column", nameOf(field))
	}
	for child := range field.tables(fieldChildren) {
		if err := e.add(child); err != nil {
			return err
		}
	}
	return nil
}
