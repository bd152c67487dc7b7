//go:build cgo

package reduce

import (
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/scratch"
)

// Keep says which of a job's columns are to be readable if it is reduced in the engine's graph, whose
// tensors are gone by the time that anyone looks.
type Keep struct {
	// Largest and Smallest go by a column's largest magnitude. Largest also keeps the one with the
	// largest block sum, if the job wants sums.
	Largest, Smallest bool
	// Longest is how many of the columns with the largest rms are kept.
	Longest int
	// Together, if set, is how many columns in a row count as one, as a token's heads do.
	Together int
}

// A gathering is the results that have some runs of the columns that a task reduces, and their indices.
type gathering struct {
	ids, values *ggml.Tensor
	count       int
}

// together returns how many of the columns that the task reduces are kept as one.
func (t task) together() int { return max(t.partsEach(), t.reduced().Keep.Together) }

// A ranking has a figure for each column that a task reduces, as one long column.
type ranking struct{ largest, squares, largestMean *ggml.Tensor }

// add puts a slice's figures after those of the earlier slices, as far as they are needed.
func (r *ranking) add(s scratch.Nodes, added slice) {
	join := func(all **ggml.Tensor, part *ggml.Tensor) {
		part = s.Reshape(part, part.Columns())
		if *all != nil {
			part = s.Work(s.Concat(*all, part))
		}
		*all = part
	}
	join(&r.largest, added.values.largest)
	if added.job.Keep.Longest > 0 {
		join(&r.squares, added.values.sums)
	}
	if added.job.WithSums {
		join(&r.largestMean, added.means.largest)
	}
}

// keeps reports whether the task keeps any columns. They come from one contiguous tensor.
func (t task) keeps(sliceCount int) bool {
	j := t.job
	wanted := slices.ContainsFunc(t.jobs(), func(j *Job) bool { return j.Keep != Keep{} })
	inPlace := j.isContiguousF32() && scratch.Aligned(j.Tensor, 0)
	return wanted && j.Mask == nil && j.Tensor.Type == ggml.F32 && j.Tensor.Nb[0] == 4 && (sliceCount == 1 || inPlace)
}

// addKeeping adds the nodes that pick the kept columns from x, which has all of the task's values.
func (t task) addKeeping(s scratch.Nodes, x *ggml.Tensor, r ranking) (kept []gathering) {
	runs := s.Reshape(x, t.together()*t.reduced().Tensor.Ne[0])
	byRun := func(figures *ggml.Tensor, pool func(*ggml.Tensor, int) *ggml.Tensor) *ggml.Tensor {
		if each := figures.Ne[0] / runs.Ne[1]; each > 1 {
			return s.Work(pool(figures, each))
		}
		return figures
	}
	gather := func(ids *ggml.Tensor, count int) {
		leading := s.View(s.Result(ids), 0, [4]int{count, 1, 1, 1}, [4]int{4, 4 * count, 4 * count, 4 * count})
		kept = append(kept, gathering{ids, s.Result(s.Gather(runs, leading)), count})
	}
	// ReLU and Clamp take NaN and -inf away, so that Argmax is sure to give an index.
	largest := byRun(r.largest, s.Max)
	if t.job.Keep.Largest || t.reduced().Keep.Largest {
		gather(s.Argmax(s.Work(s.ReLU(largest))), 1)
	}
	if t.job.Keep.Smallest || t.reduced().Keep.Smallest {
		gather(s.Argmax(s.Work(s.Clamp(s.Work(s.Scale(largest, -1)), -accurateHigh*accurateHigh, 0))), 1)
	}
	if t.job.Keep.Largest && t.job.WithSums {
		gather(s.Argmax(s.Work(s.ReLU(byRun(r.largestMean, s.Max)))), 1)
	}
	if count := min(t.job.Keep.Longest, runs.Ne[1]); count > 0 {
		gather(s.Argsort(byRun(r.squares, s.Mean)), count)
	}
	return kept
}

// Readable returns the index of a column that can be read, and has the same figures as the one at i. Among
// columns that are alike, such as those of one token in the first layer, a device keeps any.
func (j *Job) Readable(i int) (int, bool) {
	if !j.isPartlyKept || slices.Contains(j.kept, i) {
		return i, true
	}
	for _, other := range j.kept {
		if j.MaxAbs[other] == j.MaxAbs[i] && j.RMS[other] == j.RMS[i] {
			return other, true
		}
	}
	return i, false
}
