//go:build cgo

package reduce

import (
	"errors"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/scratch"
)

var errHidesNonfinite = errors.New("NaN or inf does not come through the device's reduction")

// testColumns is enough for each of the three values to lie at 16 places in a column.
const testColumns = 48

// testNonfinite has a device reduce columns with NaN or inf in them. CUDA and Metal are
// built with fast math, which may drop either, and the checks of later results are
// samples that would seldom meet one.
func (r *Reducer) testNonfinite(d ggml.Device, workspace *scratch.Workspace) error {
	builder := ggml.NewBuilder(4)
	defer builder.Close()
	builder.Reset()
	// One is padded and pooled in steps, and the other is cast and pooled at once.
	wide := builder.Leaf(ggml.F32, 1100, testColumns)
	narrow := builder.Leaf(ggml.F16, BlockLen, testColumns)
	var jobs []*Job
	for _, t := range []*ggml.Tensor{wide, narrow} {
		memory, err := d.Alloc(t.Size())
		if err != nil {
			return err
		}
		defer memory.Close()
		memory.Place(t, memory.Base())
		t.Write(0, withNonfinite(t))
		jobs = append(jobs, NewJob(t))
	}
	hidden := false
	refused, err := r.reduceOn(workspace, jobs, func(a deviceResult) {
		for i, maxAbs := range a.values.maxAbs {
			_, finite := columnFrom(maxAbs, a.values.squares[i], a.job.Tensor.Ne[0])
			hidden = hidden || finite
		}
	})
	switch {
	case err != nil:
		return err
	case hidden:
		return errHidesNonfinite
	case len(refused) == len(jobs):
		return scratch.ErrUnsupported
	}
	return nil
}

// withNonfinite returns data for t that is all ones, but for one NaN or inf in each column.
func withNonfinite(t *ggml.Tensor) []byte {
	width := t.Ne[0]
	bad := []float64{math.NaN(), math.Inf(1), math.Inf(-1)}
	values := slices.Repeat([]float32{1}, width*testColumns)
	for c := range testColumns {
		at := c / len(bad) * (width - 1) / (testColumns/len(bad) - 1) // from the first element to the last
		values[c*width+at] = float32(bad[c%len(bad)])
	}
	if t.Type == ggml.F32 {
		return ggml.Raw(values)
	}
	halves := make([]uint16, len(values))
	for i, v := range values {
		halves[i] = float16.Fromfloat32(v).Bits()
	}
	return ggml.Raw(halves)
}
