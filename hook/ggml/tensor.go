//go:build cgo

package ggml

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"unsafe"
)

// Tensor is the start of struct ggml_tensor. It lives in the engine's memory
// unless it is [Frozen]. Load checks every field's offset.
type Tensor struct {
	Type       Type
	Buffer     Buffer
	Ne         [4]int // elements in each dimension
	Nb         [4]int // stride of each dimension, in bytes
	op         int32
	params     [16]int32
	flags      int32
	Src        [10]*Tensor
	ViewSrc    *Tensor
	viewOffset uintptr
	Data       uintptr // an address in Buffer, which need not be host memory
	name       [64]byte
}

const (
	// flagInput marks the leaves that the program fills before each graph.
	flagInput = 1
	// flagOutput marks the tensors whose memory nothing else may take.
	flagOutput = 2
	// flagCompute marks the nodes that run, in builds that have it (from b7774).
	flagCompute = 16
)

// hasComputeFlag tells whether the loaded build sets flagCompute.
var hasComputeFlag bool

// Name returns the tensor's name. Names repeat within a graph.
func (t *Tensor) Name() string {
	name, _, _ := bytes.Cut(t.name[:], []byte{0})
	return string(name)
}

// NameHas reports whether the name has a character. Unlike Name, it allocates nothing.
func (t *Tensor) NameHas(char byte) bool {
	name, _, _ := bytes.Cut(t.name[:], []byte{0})
	return bytes.IndexByte(name, char) >= 0
}

// opNames caches names by number, since the numbers differ between builds. ggml
// has about 100 operations.
var opNames [1024]atomic.Pointer[string]

// Op returns the operation's name, such as MUL_MAT, or NONE for a leaf.
func (t *Tensor) Op() string {
	if uint32(t.op) >= uint32(len(opNames)) {
		return ""
	}
	if opNames[t.op].Load() == nil {
		opNames[t.op].Store(new(c.opName.call(uintptr(t.op)).string()))
	}
	return *opNames[t.op].Load()
}

// Describe is like Op, but says which UNARY or GLU operation it is.
func (t *Tensor) Describe() string { return c.opDesc.call(t.word()).string() }

// Param returns the operation's i'th parameter.
func (t *Tensor) Param(i int) int32 { return t.params[i] }

// FloatParam returns the operation's i'th parameter, where that is a float.
func (t *Tensor) FloatParam(i int) float32 { return math.Float32frombits(uint32(t.params[i])) }

// SetFloatParam sets the operation's i'th parameter.
func (t *Tensor) SetFloatParam(i int, v float32) { t.params[i] = int32(math.Float32bits(v)) }

// Empty reports whether the tensor has no elements.
func (t *Tensor) Empty() bool { return slices.Contains(t.Ne[:], 0) }

// Runs reports whether the engine computes this node of a graph. It leaves out
// empty nodes, and branches that the batch does not select.
func (t *Tensor) Runs() bool { return !t.Empty() && (!hasComputeFlag || t.flags&flagCompute != 0) }

// IsInput reports whether the program fills the tensor before each graph.
func (t *Tensor) IsInput() bool { return t.flags&flagInput != 0 }

// SetOutput makes the tensor's values last until its graph has run. The graph must not have memory yet.
func (t *Tensor) SetOutput() { t.Storage().flags |= flagOutput }

// Skip makes the engine leave the node's memory as it is, until undo is called.
func (t *Tensor) Skip() (undo func()) {
	op := t.op
	t.op = 0 // GGML_OP_NONE
	return func() { t.op = op }
}

// Start returns where the tensor starts in its Storage, in bytes.
func (t *Tensor) Start() int { return int(t.viewOffset) }

// IsView reports whether the node only looks at its source in another shape.
func (t *Tensor) IsView() bool {
	switch t.Op() {
	case "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE":
		return true
	}
	return false
}

// Columns returns how many ne[0] runs the tensor has.
func (t *Tensor) Columns() int { return t.Ne[1] * t.Ne[2] * t.Ne[3] }

// Size returns the bytes from the first element to the end of the last.
func (t *Tensor) Size() int {
	size := t.Type.Bytes(t.Ne[0])
	if t.Type.BlockLen() == 1 {
		size = t.Type.Bytes(1) + (t.Ne[0]-1)*t.Nb[0]
	}
	for i := 1; i < 4; i++ {
		size += (t.Ne[i] - 1) * t.Nb[i]
	}
	return size
}

// CheckReadable returns an error if Bytes cannot read the tensor.
func (t *Tensor) CheckReadable() error {
	if t.Data == 0 {
		return fmt.Errorf("cannot read %s: it has no memory", t.Name())
	}
	if err := t.Storage().Buffer.checkReadable(); err != nil {
		return fmt.Errorf("cannot read %s: %w", t.Name(), err)
	}
	return nil
}

// Storage returns the tensor whose memory t has: the one that it is a view of, or else t.
func (t *Tensor) Storage() *Tensor {
	if t.ViewSrc != nil {
		return t.ViewSrc
	}
	return t
}

// mustContain panics where ggml would abort on a read or a write. A panic can be recovered from.
func (t *Tensor) mustContain(offset, size int) {
	if t.IsFrozen() {
		panic(ErrNotKept)
	}
	if err := t.CheckReadable(); err != nil {
		panic(err)
	}
	if offset < 0 || size < 0 || offset+size > t.Size() {
		panic(fmt.Errorf("%d bytes at offset %d are outside %s, which has %d", size, offset, t.Name(), t.Size()))
	}
}

// Bytes returns size bytes of the tensor's data from offset. For host memory
// that is the data itself. Otherwise they are copied to *scratch, which grows
// as needed. It panics if they are not the tensor's, or CheckReadable fails.
func (t *Tensor) Bytes(offset, size int, scratch *[]byte) []byte {
	if size == 0 {
		return nil
	}
	if kept := t.keptBytes(offset, size); kept != nil {
		return kept
	}
	t.mustContain(offset, size)
	if t.Storage().Buffer.IsHost() {
		data := unsafe.Slice((*byte)(word(t.Data+uintptr(offset)).pointer()), size)
		// A bad address must fault here in Go, and not in a function of ggml's.
		touch(data)
		return data
	}
	*scratch = slices.Grow((*scratch)[:0], size)[:size]
	c.tensorGet.call(t.word(), uintptr(unsafe.Pointer(&(*scratch)[0])), uintptr(offset), uintptr(size))
	return *scratch
}

//go:noinline
func touch(data []byte) byte { return data[0] | data[len(data)-1] }

// Write replaces the tensor's data from offset on. It panics as Bytes does.
func (t *Tensor) Write(offset int, data []byte) {
	t.mustContain(offset, len(data))
	if t.Storage().Buffer.IsHost() {
		copy(t.Bytes(offset, len(data), nil), data)
		return
	}
	c.tensorSet.call(t.word(), uintptr(unsafe.Pointer(&data[0])), uintptr(offset), uintptr(len(data)))
}

// FitsIn reports whether t would lie within the memory of another tensor, if it
// started at a byte offset from that one.
func (t *Tensor) FitsIn(other *Tensor, offset int) bool {
	owner := other.Storage()
	start := int(other.Data-owner.Data) + offset
	return other.Data != 0 && start >= 0 && start+t.Size() <= owner.Size()
}

// PlaceIn gives the leaf t the memory of another tensor, from a byte offset on.
//
// It becomes a view, though with no source to bring into a graph. To a backend any
// other leaf owns its memory, and CUDA, HIP and SYCL write zeros after a quantized one.
func (t *Tensor) PlaceIn(other *Tensor, offset int) {
	t.ViewSrc = other.Storage()
	t.viewOffset = other.Data - t.ViewSrc.Data + uintptr(offset)
	if t.ViewSrc.Buffer == 0 {
		t.Data = t.ViewSrc.Data + t.viewOffset
		return
	}
	c.viewInit.call(t.word())
}

// Follow takes a view to where its Storage has been moved.
func (t *Tensor) Follow() {
	t.Buffer = 0
	c.viewInit.call(t.word())
}

func (t *Tensor) word() uintptr { return uintptr(unsafe.Pointer(t)) }

// An element is a Go type that has the bytes of one of ggml's.
type element interface{ float32 | int32 | uint16 }

// Elements returns the same memory as data, as values.
func Elements[T element](data []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(T(0))))
}

// Raw returns the same memory as values, as bytes.
func Raw[T element](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(T(0))))
}
