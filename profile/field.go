package profile

import (
	"github.com/apache/arrow/go/v17/arrow"

	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

// A field is one of the file's Arrow columns, as an index into schema. The word column is
// kept for a column of a tensor, which is a row of the file.
type field int

// A fieldSpec says what a field is called, and where a Block has it. Whatever the type, a
// value travels as an int32: see [arrowfile.Type].
type fieldSpec struct {
	name string
	typ  arrowfile.Type

	// A field has one value for each row,
	getRows func(*Block) []int32
	setRows func(*Block, []int32)
	// or one for a whole Block,
	get func(*Block) int32
	set func(*Block, int32)
	// or one that follows from the Block's site.
	ofSite func(*writtenSite) int32

	mayBeNil   bool // a Block's slice is nil if every value is null
	isOptional bool // profiles and spools that were saved before it was added lack it
}

func (s *fieldSpec) perRow() bool { return s.getRows != nil }

func (s fieldSpec) orNil() fieldSpec {
	s.mayBeNil = true
	return s
}

// optional marks a field that is null throughout in the files and Blocks that lack it.
func (s fieldSpec) optional() fieldSpec {
	s.isOptional = true
	return s.orNil()
}

func intPerRow(name string, in func(*Block) *[]int32) fieldSpec {
	return fieldSpec{
		name: name, typ: arrowfile.Int32,
		getRows: func(b *Block) []int32 { return *in(b) },
		setRows: func(b *Block, values []int32) { *in(b) = values },
	}
}

func floatPerRow(name string, in func(*Block) *[]float32) fieldSpec {
	return fieldSpec{
		name: name, typ: arrowfile.Float32,
		getRows: func(b *Block) []int32 { return reinterpret[int32](*in(b)) },
		setRows: func(b *Block, values []int32) { *in(b) = reinterpret[float32](values) },
	}
}

func intPerBlock(name string, in func(*Block) *int32) fieldSpec {
	return fieldSpec{
		name: name, typ: arrowfile.Int32,
		get: func(b *Block) int32 { return *in(b) },
		set: func(b *Block, value int32) { *in(b) = value },
	}
}

func boolPerBlock(name string, in func(*Block) *bool) fieldSpec {
	return fieldSpec{
		name: name, typ: arrowfile.Bool,
		get: func(b *Block) int32 {
			if *in(b) {
				return 1
			}
			return 0
		},
		set: func(b *Block, value int32) { *in(b) = value != 0 },
	}
}

// reinterpret returns the same memory as elements of another type. It keeps nil.
func reinterpret[To, From int32 | float32](values []From) []To {
	return arrow.GetData[To](arrow.GetBytes(values))
}

func elementOrZero[T any](list []T, i int32) (element T) {
	if i >= 0 && int(i) < len(list) {
		element = list[i]
	}
	return element
}

// fieldsWhere returns the fields that pass a test, in the order of schema.
func fieldsWhere(test func(*fieldSpec) bool) (fields []field) {
	for f := range schema {
		if test(&schema[f]) {
			fields = append(fields, field(f))
		}
	}
	return fields
}
