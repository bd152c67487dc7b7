//go:build cgo

package run

import (
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/kernels"
)

// rowRangeBytes bounds the weights that are read at a time. A stack of experts can be
// tens of gigabytes as f32.
var rowRangeBytes = 256 << 20

// An adapter runs the engine's matmuls on our kernels.
type adapter struct {
	*kernels.Adapter
	// resident has the row ranges that fit the adapter. The others are read from the
	// model's file for each matmul, so the host never holds the model again.
	resident map[rowRange]*kernels.Weights
	streamed bool // some matmul has had such a range
	part     []float32
}

// A rowRange is some rows of each of a matmul's matrices.
type rowRange struct {
	name                         string
	matrices, width, first, rows int
}

// multiply returns the result. It reuses dst's memory if there is enough.
func (a *adapter) multiply(dst []float32, p *hook.Operands, n kernels.Narrowing) ([]float32, error) {
	x := kernels.Activations{Values: p.Input}
	if len(p.Matrices) > 1 || p.Slots > 1 {
		x.Experts = p.Uses
		x.Slots = p.Slots
	}
	rows := p.Rows()
	size := len(p.Uses) * p.Rows()
	step := max(1, rowRangeBytes/(uploadType(p).Bytes(p.Width())*len(p.Matrices)))
	dst = slices.Grow(dst[:0], size)[:size]
	for first := 0; first < rows; first += step {
		s := rowRange{p.Matrices[0].Name, len(p.Matrices), p.Width(), first, min(step, rows-first)}
		if s.rows == rows {
			return a.multiplyRange(dst, p, s, x, n)
		}
		var err error
		if a.part, err = a.multiplyRange(a.part, p, s, x, n); err != nil {
			return nil, err
		}
		for c := range p.Uses {
			copy(dst[c*rows+first:], a.part[c*s.rows:][:s.rows])
		}
	}
	return dst, nil
}

func (a *adapter) multiplyRange(
	dst []float32, p *hook.Operands, s rowRange, x kernels.Activations, n kernels.Narrowing,
) ([]float32, error) {
	w := a.resident[s]
	if w == nil {
		t := uploadType(p)
		data, err := readRows(p.Matrices, t, s.first, s.rows)
		if err != nil {
			return nil, err
		}
		m := kernels.Matrix{Type: gguf.Type(t), K: s.width, Rows: s.rows, Experts: s.matrices, Data: data}
		if w, err = a.Upload(m); err != nil {
			return nil, fmt.Errorf("%w; lower --adapter-memory", err)
		}
		if s.name != "" && w.Resident() == len(m.Data) {
			a.resident[s] = w
		} else {
			a.streamed = a.streamed || s.name != ""
			defer w.Release()
		}
	}
	return w.Multiply(dst, x, n)
}

// uploadType returns the weights' own type if the kernels read it, and else F32.
func uploadType(p *hook.Operands) ggml.Type {
	t := p.Matrices[0].Type
	if slices.Contains(kernels.Types(), gguf.Type(t)) {
		return t
	}
	return ggml.F32
}

// readRows returns the same rows of each matrix, as their own type or as F32.
func readRows(matrices []hook.Matrix, t ggml.Type, first, rows int) ([]byte, error) {
	data := make([]byte, 0, t.Bytes(matrices[0].Width)*rows*len(matrices))
	for _, m := range matrices {
		var raw []byte
		var err error
		if t == m.Type {
			raw, err = m.Raw(first, rows)
		} else {
			var values []float32
			values, err = m.Floats(first, rows)
			raw = ggml.Raw(values)
		}
		if err != nil {
			return nil, err
		}
		data = append(data, raw...)
	}
	return data, nil
}
