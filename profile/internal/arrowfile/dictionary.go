package arrowfile

import (
	"io"

	"github.com/apache/arrow/go/v17/arrow/ipc"
)

const (
	maxDictionaries = 32 << 20 // bytes of memory, over all the dictionaries that are read
	stringHeader    = 16       // bytes that Go spends on each string

	// The buffers of a column of strings, after its validity.
	stringOffsets = 1
	stringText    = 2
)

// ReadDictionaries fills in the Values of fields, which are some of the file's. In a file, a
// second message for one dictionary can only add to it.
func (f *Footer) ReadDictionaries(r io.ReaderAt, fields []Field) (err error) {
	defer catchBounds(&err, "its schema")
	d := NewDecoder(r)
	room := maxDictionaries
	for _, span := range f.dictionaries {
		d.message, err = readMessage(r, span, ipc.MessageDictionaryBatch, maxBatchMetadata)
		if err != nil {
			return err
		}
		header := d.message.child(messageHeader)
		for i := range fields {
			field := &fields[i]
			if field.Type != Dictionary || field.dictionary != header.number(dictionaryID, 8) {
				continue
			}
			if err := d.readHeader(header.child(dictionaryData)); err != nil {
				return err
			}
			room, err = d.addStrings(field, room)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// addStrings adds the current batch to f's Values, and returns the room left.
func (d *Decoder) addStrings(f *Field, room int) (int, error) {
	if d.rows == 0 {
		return room, nil
	}
	offsets, err := d.buffer(stringOffsets, nil, (d.rows+1)*f.offsetWidth)
	if err != nil {
		return 0, err
	}
	offset := func(i int) uint64 { return unsignedAt(offsets, i, f.offsetWidth) }
	size := int(min(offset(d.rows), maxDictionaries))
	room -= size + stringHeader*d.rows
	if room < 0 {
		return 0, Damaged("its dictionaries take more than %d MiB", maxDictionaries>>20)
	}
	raw, err := d.buffer(stringText, nil, size)
	if err != nil {
		return 0, err
	}
	text := string(raw)
	for i := range d.rows {
		f.Values = append(f.Values, text[offset(i):offset(i+1)])
	}
	return room, nil
}
