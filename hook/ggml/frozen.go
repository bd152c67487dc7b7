//go:build cgo

package ggml

import (
	"errors"
	"sync"
	"unsafe"
)

// ErrNotKept is what reading a frozen tensor panics with, where its values were not kept. Writing one always does.
var ErrNotKept = errors.New("the tensor's values were not kept")

// flagFrozen is far above ggml's own flags.
const flagFrozen = 1 << 30

// Frozen has a copy in Go's memory of the description of each tensor of a graph, by the engine's own. The
// copies refer only to each other, so they can be looked at while the engine builds and runs its next graph.
type Frozen map[*Tensor]*Tensor

type frozenTensor struct {
	Tensor
	live *Tensor
	kept []keptRange
}

type keptRange struct {
	offset int
	data   []byte
}

// Of returns the copy of one of the engine's tensors. It makes that, and those of its sources, if it is new.
func (f Frozen) Of(t *Tensor) *Tensor {
	if t == nil || f[t] != nil {
		return f[t]
	}
	own := &frozenTensor{Tensor: *t, live: t}
	f[t] = &own.Tensor
	own.flags |= flagFrozen
	own.ViewSrc = f.Of(t.ViewSrc)
	for i, source := range t.Src {
		own.Src[i] = f.Of(source)
	}
	return &own.Tensor
}

// Locate tells the copies where the scheduler has put their tensors.
func (f Frozen) Locate() {
	lasting := map[Buffer]Buffer{}
	for live, own := range f {
		if lasting[live.Buffer] == 0 {
			lasting[live.Buffer] = live.Buffer.lasting()
		}
		own.Buffer = lasting[live.Buffer]
		own.Data = live.Data
	}
}

// emptyBuffers has one of each kind, which is never freed.
var emptyBuffers sync.Map

// lasting returns a buffer of b's kind and use that outlives the graph. The scheduler frees
// a compute buffer when the next graph needs a larger one.
func (b Buffer) lasting() Buffer {
	if b == 0 || c.bufferUsage.call(uintptr(b)).int() != usageCompute {
		return b
	}
	empty, known := emptyBuffers.Load(b.kind())
	if !known {
		empty = b.AllocLike(0)
		emptyBuffers.Store(b.kind(), empty)
	}
	return empty.(Buffer)
}

// Forget drops all values that were kept.
func (f Frozen) Forget() {
	for _, t := range f {
		t.frozen().kept = nil
	}
}

// IsFrozen reports whether the tensor is a copy in a [Frozen].
func (t *Tensor) IsFrozen() bool { return t.flags&flagFrozen != 0 }

func (t *Tensor) frozen() *frozenTensor { return (*frozenTensor)(unsafe.Pointer(t)) }

// Live returns the engine's tensor that t is a copy of, or else t. It lasts as long as its graph.
func (t *Tensor) Live() *Tensor {
	if t.IsFrozen() {
		return t.frozen().live
	}
	return t
}

// Keep gives a frozen tensor its values from a byte offset on, for Bytes to return.
func (t *Tensor) Keep(offset int, data []byte) {
	t.frozen().kept = append(t.frozen().kept, keptRange{offset, data})
}

func (t *Tensor) keptBytes(offset, size int) []byte {
	if !t.IsFrozen() {
		return nil
	}
	for _, r := range t.frozen().kept {
		if offset >= r.offset && offset+size <= r.offset+len(r.data) {
			return r.data[offset-r.offset:][:size]
		}
	}
	return nil
}
