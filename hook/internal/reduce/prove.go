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

// plantedColumns is enough for each of the three values to lie at 16 places in a column.
const plantedColumns = 48

// proveNonfinite has a device reduce columns with NaN or inf in them. CUDA and Metal are
// built with fast math, which may drop either, and the checks of later answers are
// samples that would seldom meet one.
func (r *Reducer) proveNonfinite(d ggml.Device, pad *scratch.Pad) error {
	builder := ggml.NewBuilder(4)
	defer builder.Close()
	builder.Reset()
	// One is padded and pooled in steps, and the other is cast and pooled at once.
	wide := builder.Leaf(ggml.F32, 1100, plantedColumns)
	narrow := builder.Leaf(ggml.F16, BlockLen, plantedColumns)
	var jobs []*Job
	for _, t := range []*ggml.Tensor{wide, narrow} {
		memory, err := d.Alloc(t.Size())
		if err != nil {
			return err
		}
		defer memory.Close()
		memory.Place(t, memory.Base())
		t.Write(0, planted(t))
		jobs = append(jobs, NewJob(t))
	}
	hidden := false
	refused, err := (&device{pad}).reduce(jobs, func(a answer) {
		if r.tamper != nil {
			r.tamper(a)
		}
		for i, maxAbs := range a.values.maxAbs {
			_, finite := plain(maxAbs, a.values.squares[i], a.job.Tensor.Ne[0])
			hidden = hidden || finite
		}
	})
	switch {
	case err != nil:
		return err
	case hidden:
		return errHidesNonfinite
	case len(refused) == len(jobs):
		return scratch.ErrCannot
	}
	return nil
}

// planted returns data for t that is all ones, but for one NaN or inf in each column.
func planted(t *ggml.Tensor) []byte {
	width := t.Ne[0]
	bad := []float64{math.NaN(), math.Inf(1), math.Inf(-1)}
	values := slices.Repeat([]float32{1}, width*plantedColumns)
	for c := range plantedColumns {
		at := c / len(bad) * (width - 1) / (plantedColumns/len(bad) - 1) // from the first element to the last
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
