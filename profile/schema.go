package profile

import (
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

// metadataKey is where the schema's metadata holds the Run.
const metadataKey = "rangeprof"

// dictionaries returns the strings of each dictionary field. They only grow
// at the end as sites are added, so an index never changes its meaning.
func dictionaries(sites []Site) map[field][]string {
	d := map[field][]string{}
	for _, k := range Kinds {
		d[fieldKind] = append(d[fieldKind], string(k))
	}
	for _, p := range phases {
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

// writtenFields returns the fields as a Writer's record batches have them.
func writtenFields(sites []Site) []arrowfile.Field {
	values := dictionaries(sites)
	fields := make([]arrowfile.Field, len(schema))
	for f, spec := range schema {
		fields[f] = arrowfile.WrittenField(f, spec.name, spec.typ, values[field(f)])
	}
	return fields
}

func optionalNames() (names []string) {
	for _, spec := range schema {
		if spec.isOptional {
			names = append(names, spec.name)
		}
	}
	return names
}

// findFields picks the format's fields from a file's, whatever their order. Of the optional
// ones it takes those that the file was written with: any other of that name is a user's own.
func findFields(have []arrowfile.Field, sites []Site, optional []string) ([]arrowfile.Field, error) {
	for _, name := range optional {
		if !slices.Contains(optionalNames(), name) {
			return nil, fmt.Errorf("its digest covers the unknown Arrow column %.80q; %s", name, useNewer)
		}
	}
	found := make([]arrowfile.Field, len(schema))
	for f, want := range schema {
		at := slices.IndexFunc(have, func(h arrowfile.Field) bool { return h.Name == want.name })
		neverWritten := want.isOptional && !slices.Contains(optional, want.name)
		// Only a file with a kind that can be a bound has to say which rows are.
		needless := at < 0 && field(f) == fieldBound && !hasBounds(sites)
		switch {
		case neverWritten || needless:
			found[f] = arrowfile.Field{Name: want.name, Type: want.typ, Absent: true}
		case at < 0:
			return nil, fmt.Errorf("its Arrow column %s is missing; %s", want.name, useOriginal)
		case have[at].Type != want.typ:
			return nil, fmt.Errorf("its Arrow column %s is not %s; %s", want.name, want.typ, useOriginal)
		default:
			found[f] = have[at]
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
