package gguf

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"reflect"
)

// An Entry is one key of the metadata. Its value is a string, a bool, a number
// with a fixed size, or a slice of one of those.
type Entry struct {
	Key   string
	Value any
}

// Write streams one GGUF file to w. Of each tensor it uses the name, type and
// shape, and it calls data, in order, to write exactly that tensor's bytes.
func Write(w io.Writer, metadata []Entry, tensors []Tensor, data func(Tensor, io.Writer) error) error {
	head, sizes, err := encodeHeader(metadata, tensors)
	if err != nil {
		return err
	}
	// A bufio.Writer keeps its first error, and Flush returns it.
	buffered := bufio.NewWriterSize(w, 1<<20)
	_, _ = buffered.Write(head)
	for i, t := range tensors {
		counted := &countingWriter{w: buffered}
		if err := data(t, counted); err != nil {
			return err
		}
		if counted.n != sizes[i] {
			return fmt.Errorf("tensor %q got %d bytes, not %d", t.Name, counted.n, sizes[i])
		}
		_, _ = buffered.Write(make([]byte, padding(sizes[i], defaultAlignment)))
	}
	return buffered.Flush()
}

// encodeHeader returns the padded header and each tensor's size in bytes.
func encodeHeader(metadata []Entry, tensors []Tensor) (head []byte, sizes []int64, err error) {
	le := binary.LittleEndian
	head = le.AppendUint32([]byte(magic), version)
	head = le.AppendUint64(head, uint64(len(tensors)))
	head = le.AppendUint64(head, uint64(len(metadata)))
	for _, entry := range metadata {
		head = appendString(head, entry.Key)
		if head, err = appendValue(head, entry.Value); err != nil {
			return nil, nil, fmt.Errorf("key %q: %w", entry.Key, err)
		}
	}
	var offset int64
	for _, t := range tensors {
		size, err := t.Type.Size(t.Shape)
		if err != nil {
			return nil, nil, fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		head = appendString(head, t.Name)
		head = le.AppendUint32(head, uint32(len(t.Shape)))
		for _, ne := range t.Shape {
			head = le.AppendUint64(head, uint64(ne))
		}
		head = le.AppendUint32(head, uint32(t.Type))
		head = le.AppendUint64(head, uint64(offset))
		sizes = append(sizes, size)
		offset += size + padding(size, defaultAlignment)
	}
	return append(head, make([]byte, padding(int64(len(head)), defaultAlignment))...), sizes, nil
}

var valueTypes = map[reflect.Kind]uint32{
	reflect.Uint8: valueUint8, reflect.Uint16: valueUint16, reflect.Uint32: valueUint32, reflect.Uint64: valueUint64,
	reflect.Int8: valueInt8, reflect.Int16: valueInt16, reflect.Int32: valueInt32, reflect.Int64: valueInt64,
	reflect.Float32: valueFloat32, reflect.Float64: valueFloat64, reflect.Bool: valueBool, reflect.String: valueString,
}

func appendValue(p []byte, value any) ([]byte, error) {
	le := binary.LittleEndian
	v := reflect.ValueOf(value)
	element := v.Kind()
	if v.Kind() == reflect.Slice {
		element = v.Type().Elem().Kind()
		p = le.AppendUint32(p, valueArray)
	}
	kind, ok := valueTypes[element]
	if !ok {
		return nil, fmt.Errorf("GGUF has no type for %T", value)
	}
	p = le.AppendUint32(p, kind)
	if v.Kind() == reflect.Slice {
		p = le.AppendUint64(p, uint64(v.Len()))
	}
	switch value := value.(type) {
	case string:
		return appendString(p, value), nil
	case []string:
		for _, s := range value {
			p = appendString(p, s)
		}
		return p, nil
	default:
		return binary.Append(p, le, value)
	}
}

func appendString(p []byte, s string) []byte {
	return append(binary.LittleEndian.AppendUint64(p, uint64(len(s))), s...)
}

type countingWriter struct {
	w io.Writer
	n int64
}

func (c *countingWriter) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	c.n += int64(n)
	return n, err
}
