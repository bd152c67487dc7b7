//go:build cgo

// Package reduce turns each column of a tensor into its largest magnitude, its
// rms and its count of NaN and inf.
//
// A tensor on a GPU is reduced there, since copying activations to the host is what
// makes profiling slow. The nodes for that run as a small graph while the engine is
// stopped, or else [InGraph]. The host does the
// rest, and its result is the definition: a device's maxima must equal it bit
// for bit, and a device that is found to differ is not used again.
package reduce

import (
	"cmp"
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
)

// BlockLen is the length of the blocks that Q8_1 sums.
const BlockLen = 32

// Stats has one element a column in each slice. Find a column with [Job.Index].
type Stats struct {
	MaxAbs    []float32 // the largest finite magnitude, or 0 if there is none
	RMS       []float32 // over the finite elements
	Nonfinite []int32
}

// NewStats returns zeros for n columns.
func NewStats(n int) *Stats {
	s := &Stats{}
	s.Resize(n)
	return s
}

// Resize makes room for n columns.
func (s *Stats) Resize(n int) {
	s.MaxAbs = slices.Grow(s.MaxAbs[:0], n)[:n]
	s.RMS = slices.Grow(s.RMS[:0], n)[:n]
	s.Nonfinite = slices.Grow(s.Nonfinite[:0], n)[:n]
}

func (s *Stats) at(i int) column { return column{s.MaxAbs[i], s.RMS[i], s.Nonfinite[i]} }

func (s *Stats) set(i int, c column) {
	s.MaxAbs[i] = c.maxAbs
	s.RMS[i] = c.rms
	s.Nonfinite[i] = c.nonfinite
}

// A Job is one tensor to reduce, and then its result.
type Job struct {
	Tensor *ggml.Tensor
	// WithSums asks for Sums as well.
	WithSums bool
	// Mask, if set, is attention's mask for a tensor of scores, which must be
	// contiguous. Elements that it hides with -inf count as zeros.
	Mask *ggml.Tensor
	Keep Keep

	Stats
	// Sums describes the signed sums of each BlockLen elements of a column. A
	// last, shorter block counts as one.
	Sums Stats

	// Columns are reduced in the order that they lie in memory, so that a
	// permuted tensor costs no more than a plain one. These are the three
	// outer dimensions in that order, merged where they join up.
	ne, nb [3]int
	mask   []byte // Mask's data, once the host has needed it
	steps  [4]int // how far apart in Stats two neighbours in each dimension are

	// isPartlyKept says that only the columns at the indices in kept can be read.
	isPartlyKept bool
	kept         []int
}

// NewJob returns the job for a tensor of f32, f16 or bf16. One for a tensor of integers has no
// result, and only says that the tensor will be read.
func NewJob(t *ggml.Tensor) *Job {
	j := &Job{Tensor: t, ne: [3]int{1, 1, 1}}
	order := []int{1, 2, 3}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(t.Nb[a], t.Nb[b]) })
	last := -1
	step := 1
	for _, d := range order {
		j.steps[d] = step
		step *= t.Ne[d]
		switch {
		case t.Ne[d] == 1:
		case last >= 0 && t.Nb[d] == j.ne[last]*j.nb[last]:
			j.ne[last] *= t.Ne[d]
		default:
			last++
			j.ne[last], j.nb[last] = t.Ne[d], t.Nb[d]
		}
	}
	return j
}

// makeRoom readies the job for a run, which need not be its first.
func (j *Job) makeRoom() {
	j.mask = nil
	j.Resize(j.Tensor.Columns())
	if j.WithSums {
		j.Sums.Resize(j.Tensor.Columns())
	}
}

// maskOffset returns where the mask of the column at index i starts, in bytes.
func (j *Job) maskOffset(i int) int {
	ne, m := j.Tensor.Ne, j.Mask
	return i%ne[1]*m.Nb[1] + i/ne[1]%ne[2]%m.Ne[2]*m.Nb[2] + i/ne[1]/ne[2]%m.Ne[3]*m.Nb[3]
}

// Index returns where in Stats the tensor's column (i1, i2, i3) is.
func (j *Job) Index(i1, i2, i3 int) int { return i1*j.steps[1] + i2*j.steps[2] + i3*j.steps[3] }

// At is Index for a column that is given by its index in each dimension.
func (j *Job) At(column [4]int) int { return j.Index(column[1], column[2], column[3]) }

// offset returns where the column at index i of Stats starts, in bytes.
func (j *Job) offset(i int) int {
	if j.ne[1] == 1 {
		return i * j.nb[0]
	}
	plane := i / j.ne[0]
	return i%j.ne[0]*j.nb[0] + plane%j.ne[1]*j.nb[1] + plane/j.ne[1]*j.nb[2]
}

// columnSize returns the bytes from a column's start to its end.
func (j *Job) columnSize() int { return (j.Tensor.Ne[0]-1)*j.Tensor.Nb[0] + j.Tensor.Type.Bytes(1) }

func ceilDiv(a, b int) int { return (a + b - 1) / b }
func roundUp(a, b int) int { return ceilDiv(a, b) * b }

// SetColumn replaces the result for the column at index i by that of other values.
func (j *Job) SetColumn(i int, values []float32) { new(worker).setColumn(j, i, values) }
