//go:build cgo

package run

import (
	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

// fewRows is the length of a result below which its column can be all but zero by
// chance, as a gate of one row often is.
const fewRows = 32

// matmulErrors returns the error of each column of a matmul's result. A short
// column is measured against no less than unrelated weights and activations of
// the same size would give, or its NMSE would be luck.
func matmulErrors(p *hook.Operands, got, want []float32, threads int) ([]measure.Error, error) {
	errs := measure.Columns(got, want, p.Rows(), threads)
	if p.Rows() >= fewRows {
		return errs, nil
	}
	sizes := make([]float64, len(p.Matrices))
	for i, m := range p.Matrices {
		values, err := m.Floats(0, m.Rows)
		if err != nil {
			return nil, err
		}
		_, rms, _ := hook.Magnitude(values)
		sizes[i] = float64(rms)
	}
	for c := range errs {
		_, rms, _ := hook.Magnitude(p.Source(c))
		term := sizes[p.Uses[c]] * float64(rms)
		errs[c].Signal = max(errs[c].Signal, term*term*float64(p.Width()*p.Rows()))
	}
	return errs, nil
}

// describeMatmul puts the magnitudes of a matmul's column in c.
func describeMatmul(c *proof.Column, p *hook.Operands, want []float32, column int) {
	c.MaxAbs, c.RMS, _ = hook.Magnitude(p.Source(column))
	c.ResultMaxAbs = maxAbs(want[column*p.Rows():][:p.Rows()])
}

// maxAbs returns the largest finite magnitude.
func maxAbs(values []float32) float32 {
	largest, _, _ := hook.Magnitude(values)
	return largest
}
