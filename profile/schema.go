package profile

import (
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

// metadataKey is where the schema's metadata holds the Run.
const metadataKey = "rangeprof"

// A field is one of the file's Arrow columns. The word column is kept for a
// column of a tensor, which is a row of the file.
type field int

const (
	fieldKind field = iota
	fieldSite
	fieldRole
	fieldPhase
	fieldLayer
	fieldExpert
	fieldHead
	fieldPrompt
	fieldChunk
	fieldPosition
	fieldToken
	fieldMaxAbs
	fieldRMS
	fieldNonfinite
	fieldBound
	fieldCount
)

var schema = [fieldCount]struct {
	name string
	typ  arrowfile.Type
}{
	fieldKind:      {"kind", arrowfile.Dictionary},
	fieldSite:      {"site", arrowfile.Dictionary},
	fieldRole:      {"role", arrowfile.Dictionary},
	fieldPhase:     {"phase", arrowfile.Dictionary},
	fieldLayer:     {"layer", arrowfile.Int32},
	fieldExpert:    {"expert", arrowfile.Int32},
	fieldHead:      {"head", arrowfile.Int32},
	fieldPrompt:    {"prompt", arrowfile.Int32},
	fieldChunk:     {"chunk", arrowfile.Int32},
	fieldPosition:  {"position", arrowfile.Int32},
	fieldToken:     {"token", arrowfile.Int32},
	fieldMaxAbs:    {"max_abs", arrowfile.Float32},
	fieldRMS:       {"rms", arrowfile.Float32},
	fieldNonfinite: {"nonfinite", arrowfile.Int32},
	fieldBound:     {"bound", arrowfile.Bool},
}

// dictionaries returns the strings of each dictionary field. They only grow
// at the end as sites are added, so an index never changes its meaning.
func dictionaries(sites []Site) (d [fieldCount][]string) {
	for _, k := range Kinds {
		d[fieldKind] = append(d[fieldKind], string(k))
	}
	for _, p := range Phases {
		d[fieldPhase] = append(d[fieldPhase], string(p))
	}
	roles := numbering{}
	for _, s := range sites {
		d[fieldSite] = append(d[fieldSite], validUTF8(s.Name))
		if _, added := roles.number(s.Role); added {
			d[fieldRole] = append(d[fieldRole], validUTF8(s.Role))
		}
	}
	return d
}

// A numbering gives each name its index in a dictionary.
type numbering map[string]int32

func (n numbering) number(name string) (index int32, added bool) {
	name = validUTF8(name)
	index, known := n[name]
	if !known {
		index = int32(len(n))
		n[name] = index
	}
	return index, !known
}

// validUTF8 mends a name just as encoding/json does, so that the dictionaries
// and the metadata agree.
func validUTF8(name string) string { return string([]rune(name)) }

// template returns a record of no rows with the file's schema and dictionaries.
func template(sites []Site, facts []byte) arrow.Record {
	values := dictionaries(sites)
	var fields []arrow.Field
	var arrays []arrow.Array
	for i, f := range schema {
		a := array.NewInt32Builder(memory.DefaultAllocator).NewArray()
		switch f.typ {
		case arrowfile.Float32:
			a = array.NewFloat32Builder(memory.DefaultAllocator).NewArray()
		case arrowfile.Bool:
			a = array.NewBooleanBuilder(memory.DefaultAllocator).NewArray()
		case arrowfile.Dictionary:
			names := array.NewStringBuilder(memory.DefaultAllocator)
			names.AppendValues(values[i], nil)
			a = array.NewDictionaryArray(&arrow.DictionaryType{IndexType: a.DataType(), ValueType: names.Type()}, a, names.NewArray())
		}
		fields = append(fields, arrow.Field{Name: f.name, Type: a.DataType(), Nullable: true})
		arrays = append(arrays, a)
	}
	metadata := arrow.NewMetadata([]string{metadataKey}, []string{string(facts)})
	return array.NewRecord(arrow.NewSchema(fields, &metadata), arrays, 0)
}

// writtenFields returns the fields as a Writer's record batches have them.
func writtenFields(sites []Site) (fields [fieldCount]arrowfile.Field) {
	for f, values := range dictionaries(sites) {
		fields[f] = arrowfile.Encoded(f, schema[f].name, schema[f].typ, values)
	}
	return fields
}

// findFields picks the format's fields from a file's, whatever their order.
// Only a file with a kind that can be a bound has to say which rows are.
func findFields(have []arrowfile.Field, sites []Site) (found [fieldCount]arrowfile.Field, err error) {
	for i, want := range schema {
		at := slices.IndexFunc(have, func(f arrowfile.Field) bool { return f.Name == want.name })
		if at < 0 && field(i) == fieldBound && !hasBounds(sites) {
			continue
		}
		if at < 0 {
			return found, fmt.Errorf("its Arrow column %s is missing; use the file as rangeprof wrote it", want.name)
		}
		if found[i] = have[at]; found[i].Type != want.typ {
			return found, fmt.Errorf("its Arrow column %s is not %s; use the file as rangeprof wrote it", want.name, want.typ)
		}
	}
	return found, nil
}

func hasBounds(sites []Site) bool {
	for i := range sites {
		for kind, columns := range sites[i].Columns {
			if columns != 0 && kind.traits().bounded {
				return true
			}
		}
	}
	return false
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", arrowfile.ErrDamaged, fmt.Sprintf(format, args...))
}
