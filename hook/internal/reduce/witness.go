//go:build cgo

package reduce

import (
	"errors"
	"hash/maphash"
	"math"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/panics"
)

// A Witness remembers in brief what a Reducer has found with the engine stopped, to check the
// reductions in the same graph against.
type Witness map[jobKey]testimony

type testimony struct {
	hash      uint64  // of the largest magnitudes, or of the bytes of a tensor of integers
	rms, sums float64 // added up over the columns
	withSums  bool
}

var witnessSeed = maphash.MakeSeed()

func testimonyOf(j *Job) testimony {
	if t := j.Tensor; !t.Type.IsFloat() {
		return testimony{hash: maphash.Bytes(witnessSeed, t.Bytes(0, t.Size(), new([]byte)))}
	}
	t := testimony{hash: maphash.Bytes(witnessSeed, ggml.Raw(j.MaxAbs)), withSums: j.WithSums}
	for _, v := range j.RMS {
		t.rms += float64(v)
	}
	for _, v := range j.Sums.MaxAbs {
		t.sums += float64(v)
	}
	return t
}

// agrees is false for a NaN.
func (t testimony) agrees(other testimony) bool {
	near := func(a, b float64) bool { return math.Abs(a-b) <= tolerance*max(a, t.rms) }
	return t.hash == other.hash && near(t.rms, other.rms) && (t.withSums != other.withSums || near(t.sums, other.sums))
}

// Check compares the graph's unpacked results with a witness of the same run. It reports whether most of its
// jobs could be compared: NaN, inf and zeros leave a job to the host, which lacks the values.
func (r *Reducer) Check(g *InGraph, w Witness) (enough bool, err error) {
	counts := r.Counts
	defer func() { r.Counts = counts }()
	compared := 0
	for key, p := range g.planned {
		want, seen := w[jobKey{key.tensor.Live(), key.masked}]
		if !seen { // the engine was stopped at a copy of it, on another device
			continue
		}
		j := NewJob(p.Tensor)
		j.WithSums = p.WithSums
		j.Mask = p.Mask
		err := panics.Try(func() error { return r.Finish(g, j) })
		if errors.Is(err, ggml.ErrNotKept) {
			continue
		}
		if err != nil || !want.agrees(testimonyOf(j)) {
			return false, ErrDisagrees
		}
		compared++
	}
	return 2*compared > len(g.planned), nil
}
