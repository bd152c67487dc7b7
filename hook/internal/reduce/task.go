//go:build cgo

package reduce

import (
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/scratch"
)

// A task is what a device does for a job. If another job has the same values in narrower columns, as when
// they are split into heads, only those are reduced, and the host joins them up.
type task struct {
	job   *Job
	parts *Job // or nil
}

// tasksOf pairs up jobs whose tensors hold their values at the same time.
func tasksOf(jobs []*Job) (tasks []task) {
	widestFirst := slices.Clone(jobs)
	slices.SortStableFunc(widestFirst, func(a, b *Job) int { return b.Tensor.Ne[0] - a.Tensor.Ne[0] })
	for _, j := range widestFirst {
		if i := slices.IndexFunc(tasks, func(t task) bool { return t.parts == nil && j.splits(t.job) }); i >= 0 {
			tasks[i].parts = j
		} else {
			tasks = append(tasks, task{job: j})
		}
	}
	return tasks
}

// splits reports whether the job's columns are the parts of another's.
func (j *Job) splits(whole *Job) bool {
	t, w := j.Tensor, whole.Tensor
	sameValues := t.Storage() == w.Storage() && t.Start() == w.Start() && t.Size() == w.Size()
	plain := j.isContiguousF32() && whole.isContiguousF32() && j.Mask == nil && whole.Mask == nil
	return sameValues && plain && !j.WithSums && t.Ne[0]%BlockLen == 0 && w.Ne[0]%t.Ne[0] == 0
}

func (t task) jobs() []*Job {
	if t.parts == nil {
		return []*Job{t.job}
	}
	return []*Job{t.job, t.parts}
}

// reduced returns the job whose columns the device reduces.
func (t task) reduced() *Job {
	if t.parts == nil {
		return t.job
	}
	return t.parts
}

// partsEach returns how many columns the device reduces for each of the job's.
func (t task) partsEach() int { return t.job.Tensor.Ne[0] / t.reduced().Tensor.Ne[0] }

// outer returns the job's outermost dimension that is longer than 1.
func (j *Job) outer() int {
	d := 2
	for d > 0 && j.ne[d] == 1 {
		d--
	}
	return d
}

// inner returns how many columns each index of that dimension has.
func (j *Job) inner() int { return j.Tensor.Columns() / j.ne[j.outer()] }

// isContiguousF32 reports whether kernels can read the job's tensor in place.
func (j *Job) isContiguousF32() bool {
	t := j.Tensor
	return t.Type == ggml.F32 && t.Nb[0] == 4 && j.outer() == 0 && (j.ne[0] == 1 || j.nb[0] == 4*t.Ne[0])
}

// slices cuts the job along its outermost dimension, so that each slice fits the scratch memory.
// It yields a slice's first column, and how many indices of that dimension it has.
func (t task) slices(yield func(first, n int) bool) {
	j := t.job
	copies := 1 // the squares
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
	most := max(1, min(scratch.WorkBytes/perColumn, scratch.ResultBytes/32/t.partsEach())/j.inner())
	for first, n := 0, 0; first < j.Tensor.Columns(); first += j.inner() * n {
		n = min(most, (j.Tensor.Columns()-first)/j.inner())
		if j.Mask != nil { // each head starts the mask again
			tokens := j.Tensor.Ne[1]
			n = min(n, tokens-first%tokens)
		}
		if !yield(first, n) {
			return
		}
	}
}

// resultBytes bounds the results of a slice of n indices.
func (t task) resultBytes(n int) int { return 4 * 4 * n * t.job.inner() * t.partsEach() }

// A slice is the nodes for a task's columns from first on.
type slice struct {
	task
	first         int
	x             *ggml.Tensor // its values, as contiguous f32
	values, means Summary      // of the reduced columns, and of the means of the job's blocks if it wants sums
}

// results returns what the device has computed for each of the task's jobs. Call it once.
func (s slice) results(read func(*ggml.Tensor) []float32) []deviceResult {
	a := deviceResult{job: s.job, first: s.first}
	a.values.maxAbs, a.values.squares = s.values.Read(read)
	if s.job.WithSums {
		a.means.maxAbs, a.means.squares = s.means.Read(read)
	}
	if s.parts == nil {
		return []deviceResult{a}
	}
	parts := deviceResult{job: s.parts, first: s.first * s.partsEach(), values: a.values}
	a.values = parts.values.joined(s.partsEach())
	return []deviceResult{a, parts}
}

// joined returns the figures of columns that are n of these each.
func (p pair) joined(n int) pair {
	columns := len(p.maxAbs) / n
	whole := pair{make([]float32, columns), make([]float32, columns)}
	for c := range columns {
		whole.maxAbs[c] = slices.Max(p.maxAbs[c*n:][:n])
		for _, squares := range p.squares[c*n:][:n] {
			whole.squares[c] += squares
		}
	}
	return whole
}
