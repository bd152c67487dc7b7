package arrowfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/ipc"
)

// A Span is where a message lies in a file.
type Span struct{ Offset, Length int64 }

// Join writes an Arrow file. Its schema and dictionaries are those of
// template, a record of no rows. Its record batches are the messages that an
// Encoder made, copied from src.
func Join(dst io.Writer, template arrow.Record, src io.ReadSeeker, messages []Span) error {
	head, footer, err := ends(template)
	if err != nil {
		return err
	}
	// A flatbuffer's offsets point forward, so a new table of blocks can follow
	// the footer. Its elements must be aligned to 8 bytes, after a count of 4.
	slot := root(footer).at(footerBatches)
	footer = append(pad(footer), 0, 0, 0, 0)
	binary.LittleEndian.PutUint32(footer[slot:], uint32(len(footer))-uint32(slot))
	footer = binary.LittleEndian.AppendUint32(footer, uint32(len(messages)))
	if size := len(footer) + blockSize*len(messages); size > MaxFooter {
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
	footer = append(binary.LittleEndian.AppendUint32(footer, uint32(len(footer))), ipc.Magic...)
	if _, err := dst.Write(endOfStream); err != nil {
		return err
	}
	_, err = dst.Write(footer)
	return err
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

// ends has Arrow Go write template as a file, and returns what stands before
// its record batch, and its footer.
func ends(template arrow.Record) (head, footer []byte, err error) {
	var file appendOnly
	w, err := ipc.NewFileWriter(&file, ipc.WithSchema(template.Schema()))
	if err != nil {
		return nil, nil, err
	}
	if err := errors.Join(w.Write(template), w.Close()); err != nil {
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
