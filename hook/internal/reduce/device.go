//go:build cgo

package reduce

import (
	"errors"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/scratch"
)

// widestPool is the longest run that one pooling step takes. Each run gets one
// thread, so a long one is several times slower than two steps.
const widestPool = 512

// tensorsPerSlice is more than addSlice ever makes.
const tensorsPerSlice = 32

// A pair is a device's figures for a run of columns.
type pair struct {
	maxAbs, squares []float32
}

// A deviceResult is what a device computed for the job's columns from first on.
type deviceResult struct {
	job    *Job
	first  int
	values pair
	means  pair // of the blocks, if the job wants sums
}

// reduceOn reduces with a graph on the tensors' own device. It calls found with results
// that together cover the jobs, and returns the jobs that the device cannot do.
func (r *Reducer) reduceOn(workspace *scratch.Workspace, jobs []*Job, found func(deviceResult)) ([]*Job, error) {
	var refused []*Job
	type slice struct {
		job     *Job
		first   int
		results []*ggml.Tensor
	}
	var pending []slice
	flush := func() error {
		if err := workspace.Compute(); err != nil {
			return err
		}
		for _, s := range pending {
			a := deviceResult{job: s.job, first: s.first}
			a.values = pair{workspace.Result(s.results[0]), workspace.Result(s.results[1])}
			if s.job.WithSums {
				a.means = pair{workspace.Result(s.results[2]), workspace.Result(s.results[3])}
			}
			if r.alterResult != nil {
				r.alterResult(a)
			}
			found(a)
		}
		pending = pending[:0]
		workspace.Reset()
		return nil
	}
	workspace.Reset()
	for _, j := range jobs {
		inner, step := j.slicing()
		for first, n := 0, 0; first < j.Tensor.Columns(); first += inner * n {
			n = min(step, (j.Tensor.Columns()-first)/inner)
			if j.Mask != nil { // each head starts the mask again
				tokens := j.Tensor.Ne[1]
				n = min(n, tokens-first%tokens)
			}
			if !workspace.HasRoom(tensorsPerSlice, 4*4*inner*n) {
				if err := flush(); err != nil {
					return nil, err
				}
			}
			results, err := addSlice(workspace.Step(), j, first, n)
			if errors.Is(err, scratch.ErrUnsupported) {
				refused = append(refused, j)
				break
			}
			pending = append(pending, slice{j, first, results})
		}
	}
	return refused, flush()
}

// outer returns the job's outermost dimension that is longer than 1.
func (j *Job) outer() int {
	d := 2
	for d > 0 && j.ne[d] == 1 {
		d--
	}
	return d
}

// isContiguousF32 reports whether kernels can read the job's tensor in place.
func (j *Job) isContiguousF32() bool {
	t := j.Tensor
	return t.Type == ggml.F32 && t.Nb[0] == 4 && j.outer() == 0 && (j.ne[0] == 1 || j.nb[0] == 4*t.Ne[0])
}

// slicing cuts the job along its outermost dimension, into slices of step
// indices of inner columns each, so that a slice fits the scratch memory.
func (j *Job) slicing() (inner, step int) {
	inner = j.Tensor.Columns() / j.ne[j.outer()]
	copies := 1 // the magnitudes
	if !j.isContiguousF32() || !scratch.Aligned(j.Tensor, 0) || !scratch.Aligned(j.Tensor, j.nb[0]) {
		copies++
	}
	if j.Tensor.Ne[0]%BlockLen != 0 {
		copies++
	}
	if j.Mask != nil {
		copies++
	}
	// The pooled tensors and their padding take less than a quarter of a copy.
	perColumn := (4*copies + 1) * (roundUp(j.Tensor.Ne[0], BlockLen) + BlockLen)
	return inner, max(1, min(scratch.WorkBytes/perColumn, scratch.ResultBytes/32)/inner)
}

// addSlice adds the nodes for n outer indices from column first. It returns the
// maxima and the sums of squares, and then the same of the blocks' means.
func addSlice(s *scratch.Step, j *Job, first, n int) ([]*ggml.Tensor, error) {
	t := j.Tensor
	ne := [4]int{t.Ne[0], j.ne[0], j.ne[1], j.ne[2]}
	ne[1+j.outer()] = n
	x := s.Alias(t, j.offset(first), ne, [4]int{t.Nb[0], j.nb[0], j.nb[1], j.nb[2]})
	if !j.isContiguousF32() || !scratch.Aligned(t, j.offset(first)) {
		x = s.Work(s.Cast(x, ggml.F32))
	}
	if m := j.Mask; m != nil {
		mask := s.Alias(m, j.maskOffset(first), ne, m.Nb)
		x = AddMasking(s, x, s.Work(s.Cast(mask, ggml.F32)))
	}
	x = padToBlocks(s, x)
	results := AddSummary(s, x)
	if j.WithSums {
		results = append(results, AddSummary(s, s.Work(s.Mean(x, BlockLen)))...)
	}
	return results, s.Commit()
}

// AddMasking adds the nodes that zero x where mask is -inf. They overwrite mask,
// which is f32 in work memory. A hidden inf or NaN comes out as NaN.
func AddMasking(s *scratch.Step, x, mask *ggml.Tensor) *ggml.Tensor {
	// ALiBi's finite penalties must underflow to 0, which takes two steps. A
	// device's exp of any other number need not be exactly 1.
	mask = s.InPlace(s.Scale(mask, 1e-30))
	mask = s.InPlace(s.Scale(mask, 1e-30))
	visible := s.InPlace(s.Exp(mask))
	return s.InPlace(s.Mul(visible, x))
}

// AddSummary adds the nodes for the maxima and sums of squares of x's columns.
// Pooling steps over NaN, but the sum does not.
func AddSummary(s *scratch.Step, x *ggml.Tensor) []*ggml.Tensor {
	magnitudes := s.Work(s.Abs(x))
	m := magnitudes
	for m.Ne[0] > widestPool || m.Ne[0] > BlockLen && m.Ne[0]%BlockLen == 0 {
		m = s.Work(s.Max(padToBlocks(s, m), BlockLen))
	}
	maxAbs := s.Result(s.Max(m, m.Ne[0]))
	squares := s.InPlace(s.Square(magnitudes))
	return []*ggml.Tensor{maxAbs, s.Result(s.Sum(squares))}
}

func padToBlocks(s *scratch.Step, x *ggml.Tensor) *ggml.Tensor {
	if short := roundUp(x.Ne[0], BlockLen) - x.Ne[0]; short > 0 {
		return s.Work(s.Pad(x, short))
	}
	return x
}
