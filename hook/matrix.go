//go:build cgo

package hook

import (
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
)

// Files are the GGUF files of a model and its adapters. Weights are read from
// them, because the engine may have repacked its own copy, and reading that
// back crashes it.
type Files []*gguf.Model

// A Matrix is one two-dimensional part of a tensor: a weight, one expert of a
// stack, or one head of K.
type Matrix struct {
	// Name tells a weight's matrix from all others. It is empty for a matrix whose
	// values change between graphs.
	Name        string
	Type        ggml.Type
	Width, Rows int

	read           readFunc
	offset, stride int // of rows, in bytes
	step           int // between a row's elements, if they are not consecutive
	original       originalView
}

// A readFunc returns bytes of a tensor, which are valid until its next call.
type readFunc func(offset, size int) ([]byte, error)

// matrixOf returns the matrix of t that a column lies in. With a nil read it
// reads t in place.
func matrixOf(t *ggml.Tensor, read readFunc, column [4]int) Matrix {
	if read == nil {
		var staging []byte
		read = func(offset, size int) ([]byte, error) { return t.Bytes(offset, size, &staging), nil }
	}
	column[1] = 0
	m := Matrix{Type: t.Type, Width: t.Ne[0], Rows: t.Ne[1], read: read, offset: offsetOf(t, column), stride: t.Nb[1]}
	if t.Type.IsFloat() && t.Nb[0] != t.Type.Bytes(1) {
		m.step = t.Nb[0]
	}
	return m
}

// namedMatrixOf is matrixOf, with a Name if t is stored in a file.
func namedMatrixOf(t *ggml.Tensor, read readFunc, stored bool, column [4]int) Matrix {
	m := matrixOf(t, read, column)
	if stored {
		m.Name = fmt.Sprintf("%s+%d", t.Name(), t.Start()+m.offset) // two views of a weight have one name
	}
	return m
}

// copyOf returns a readFunc that copies all of t from its device, once. Where
// heads are interleaved, reading each one's matrix would copy all of t each time.
func copyOf(t *ggml.Tensor) readFunc {
	if t.IsFrozen() { // what there is of it is on the host
		return func(offset, size int) ([]byte, error) { return t.Bytes(offset, size, nil), nil }
	}
	var data []byte
	return func(offset, size int) ([]byte, error) {
		if data == nil {
			data = t.Bytes(0, t.Size(), new([]byte))
		}
		return data[offset:][:size], nil
	}
}

// reader returns how to read t, which is a node's source and may be a weight or
// a view of one. Stored says that it is read from a file. A weight that no
// file has can be read only where it is sure not to be repacked.
func (f Files) reader(t *ggml.Tensor) (read readFunc, stored, ok bool) {
	root := t.Storage()
	name := nameOf(root)
	hasName := func(file *gguf.Model) bool {
		_, ok := file.Tensor(name)
		return ok
	}
	for i, file := range f {
		if slices.ContainsFunc(f[i+1:], hasName) {
			return nil, false, true // adapters have the same names, and are never repacked
		}
		if entry, ok := file.Tensor(name); ok && root.Op() == "NONE" && ggml.Type(entry.Type) == t.Type {
			var buffer []byte
			start := int64(t.Data - root.Data) // a view lasts only as long as its graph
			return func(offset, size int) ([]byte, error) {
				buffer = append(buffer[:0], make([]byte, size)...)
				return buffer, file.ReadTensorAt(name, buffer, start+int64(offset))
			}, true, true
		}
	}
	return nil, false, !t.Buffer.HoldsWeights() || t.Buffer.IsHost() || t.Type == ggml.F32 // f32 is never repacked
}

// Raw returns n rows from first, one after the other, as they are stored. They
// are valid until the next read of the tensor.
func (m Matrix) Raw(first, n int) ([]byte, error) {
	rowSize := m.Type.Bytes(m.Width)
	span, unit, units := rowSize, rowSize, 1 // a row is units pieces of unit bytes
	if m.step != 0 {
		unit, units = m.Type.Bytes(1), m.Width
		span = (m.Width-1)*m.step + unit
	}
	data, err := m.read(m.offset+first*m.stride, (n-1)*m.stride+span)
	if err != nil || m.step == 0 && (n == 1 || m.stride == rowSize) {
		return data, err
	}
	packed := make([]byte, 0, n*rowSize)
	for row := range n {
		for i := range units {
			packed = append(packed, data[row*m.stride+i*m.step:][:unit]...)
		}
	}
	return packed, nil
}

// Floats returns n rows from first, dequantized by ggml.
func (m Matrix) Floats(first, n int) ([]float32, error) {
	if !m.Type.Decodes() {
		return nil, fmt.Errorf("the engine cannot dequantize %s", m.Type)
	}
	raw, err := m.Raw(first, n)
	if err != nil {
		return nil, err
	}
	values := make([]float32, n*m.Width)
	m.Type.Decode(values, raw)
	for row := 0; row < n && m.original.original != nil; row++ {
		element := elementAt(m.Type, m.original.start+m.offset+(first+row)*m.stride)
		m.original.restore(element, max(1, elementAt(m.Type, m.step)), values[row*m.Width:][:m.Width])
	}
	return values, nil
}

// eachRow calls f with every row in turn.
func (m Matrix) eachRow(f func(row []float32)) error {
	const cachedValues = 64 << 10 // decoded at a time, so that they stay in a core's cache
	step := max(1, cachedValues/m.Width)
	for first := 0; first < m.Rows; first += step {
		values, err := m.Floats(first, min(step, m.Rows-first))
		if err != nil {
			return err
		}
		for row := range slices.Chunk(values, m.Width) {
			f(row)
		}
	}
	return nil
}

// pick returns some rows, given in rising order.
func (m Matrix) pick(rows []int) (picked []float32, err error) {
	for len(rows) > 0 {
		n := 1
		for n < len(rows) && rows[n] == rows[0]+n {
			n++
		}
		values, err := m.Floats(rows[0], n)
		if err != nil {
			return nil, err
		}
		picked = append(picked, values...)
		rows = rows[n:]
	}
	return picked, nil
}

// floatMatrix returns a matrix of rows that are in Go's memory.
func floatMatrix(values []float32, width int) Matrix {
	read := func(offset, size int) ([]byte, error) { return ggml.Raw(values)[offset:][:size], nil }
	return Matrix{Type: ggml.F32, Width: width, Rows: len(values) / width, read: read, stride: 4 * width}
}
