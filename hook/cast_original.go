//go:build cgo

package hook

import (
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
)

// pageLen is how many values of an original are allocated at a time.
const pageLen = 1024

// An original keeps the f32 values that were cast into a narrower tensor, such as
// a cache, which could not hold them. Values are indexed as the tensor's elements.
type original struct {
	pages [][]float32 // NaN stands for a value that was not kept
	// overflowed says that the tensor has inf in the place of some value. Otherwise
	// it has only lost small ones.
	overflowed bool
}

// set keeps values that lie step elements apart.
func (o *original) set(element, step int, values []float32) {
	for _, v := range values {
		page := element / pageLen
		if page >= len(o.pages) {
			o.pages = append(o.pages, make([][]float32, page+1-len(o.pages))...)
		}
		if o.pages[page] == nil {
			o.pages[page] = slices.Repeat([]float32{float32(math.NaN())}, pageLen)
		}
		o.pages[page][element%pageLen] = v
		element += step
	}
}

// restore puts what was kept into values that were read from the narrow tensor.
func (o *original) restore(element, step int, values []float32) {
	for i := range values {
		page := element / pageLen
		if page < len(o.pages) && o.pages[page] != nil && !math.IsNaN(float64(o.pages[page][element%pageLen])) {
			values[i] = o.pages[page][element%pageLen]
		}
		element += step
	}
}

// An originalView is the part of an original that a node's source looks at.
type originalView struct {
	*original
	start int // in bytes of the narrow tensor
}

// elementAt returns the index of the element that starts at an offset in bytes.
func elementAt(t ggml.Type, offset int) int { return offset / t.Bytes(t.BlockLen()) * t.BlockLen() }

// withOriginal makes m, a matrix of the node's source t, give the values from
// before a cast, if they were kept.
func (n *Node) withOriginal(t *ggml.Tensor, m Matrix) Matrix {
	m.original = n.originals[t]
	return m
}

// remeasure corrects a job on one of the node's sources by the values from before
// a cast, if they were kept.
func (n *Node) remeasure(j *reduce.Job) {
	t := j.Tensor
	if n.originals[t].original == nil {
		return
	}
	column := columnsOf(t, n, t.Columns())
	for c := range t.Columns() {
		at := indexOf(c, t.Ne)
		j.SetColumn(j.At(at), column(at))
	}
}

// saveInput copies the values that a cast has just read into o.
func (c *cast) saveInput(o *original) {
	values := Values(c.input, nil)
	if c.makesPatches() {
		values = patchesOf(c.Tensor, values)
	}
	step := max(1, c.Nb[0]/c.Type.Bytes(c.Type.BlockLen()))
	shape := c.Ne
	rowOf := func(at [4]int) int { return at[1] }
	if c.Op() == "SET_ROWS" {
		shape = c.input.Ne
		rowOf = rowIndices(c.Src[1])
	}
	for column := range len(values) / shape[0] {
		at := indexOf(column, shape)
		at[1] = rowOf(at)
		element := elementAt(c.Type, c.Start()+offsetOf(c.Tensor, at))
		o.set(element, step, values[column*shape[0]:][:shape[0]])
	}
}

// rowIndices returns the row that SET_ROWS puts each column of its source in.
func rowIndices(ids *ggml.Tensor) func(at [4]int) int {
	// The indices are I32 or I64, and the low half of an I64 comes first.
	words := ggml.Elements[int32](ids.Bytes(0, ids.Size(), new([]byte)))
	return func(at [4]int) int {
		return int(words[(at[1]*ids.Nb[0]+at[2]%ids.Ne[1]*ids.Nb[1]+at[3]%ids.Ne[2]*ids.Nb[2])/4])
	}
}
