package gguf

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
)

// keyCountAt is where a header has its number of keys: after the magic, the version and the number of tensors.
const keyCountAt = 4 + 4 + 8

// An extent is the bytes [from, to) of a file.
type extent struct{ from, to int64 }

// A Splice puts Data in the place of the bytes [From, To) of a file.
type Splice struct {
	From, To int64
	Data     []byte
}

// MetadataSplices returns, in the file's order, what turns the model's first file into one with these
// entries. An entry replaces its key's value, which must be of the same type, or else follows the last key.
func (m *Model) MetadataSplices(entries []Entry) ([]Splice, error) {
	h := m.headers[0]
	splices, err := h.splices(entries)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", h.path, err)
	}
	end := h.end
	for _, s := range splices {
		end += int64(len(s.Data)) - (s.To - s.From)
	}
	if end != h.end {
		// A file with no tensors may end before its padding.
		dataStart := min(h.end+padding(h.end, h.alignment), h.info.Size())
		splices = append(splices, Splice{h.end, dataStart, make([]byte, padding(end, h.alignment))})
	}
	return splices, nil
}

func (h *header) splices(entries []Entry) (splices []Splice, err error) {
	keys := h.keys
	seen := map[string]bool{}
	for _, entry := range entries {
		if seen[entry.Key] || entry.Key == keyAlignment {
			return nil, fmt.Errorf("key %q is given twice, or would move the tensors", entry.Key)
		}
		seen[entry.Key] = true
		value, err := appendValue(nil, entry.Value)
		if err != nil {
			return nil, fmt.Errorf("key %q: %w", entry.Key, err)
		}
		old, ok := h.values[entry.Key]
		if !ok {
			splices = append(splices, Splice{h.keysEnd, h.keysEnd, append(appendString(nil, entry.Key), value...)})
			keys++
			continue
		}
		if err := h.checkSameType(old, value); err != nil {
			return nil, fmt.Errorf("key %q cannot take a %T: %w", entry.Key, entry.Value, err)
		}
		splices = append(splices, Splice{old.from, old.to, value})
	}
	splices = slices.Insert(splices, 0, Splice{keyCountAt, keyCountAt + 8, binary.LittleEndian.AppendUint64(nil, keys)})
	slices.SortStableFunc(splices, func(a, b Splice) int { return cmp.Compare(a.From, b.From) })
	return splices, nil
}

// checkSameType compares the type of a stored value with that of an encoded one. llama.cpp refuses a
// model whose key has another type than it expects.
func (h *header) checkSameType(old extent, value []byte) error {
	stored := make([]byte, 4)
	if binary.LittleEndian.Uint32(value) == valueArray {
		stored = make([]byte, 8) // with the type of its elements
	}
	file, err := os.Open(h.path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.ReadAt(stored, old.from); err != nil {
		return err
	}
	if !bytes.HasPrefix(value, stored) {
		return errors.New("the file has it in another type")
	}
	return nil
}
