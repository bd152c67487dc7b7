package kernels

import (
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/internal/gpu"
)

// Multiply returns the result: Rows values for each column of a MUL_MAT, or
// for each expert id of a MUL_MAT_ID. It reuses dst's memory if there is enough.
func (w *Weights) Multiply(dst []float32, x Activations, n Narrowing) ([]float32, error) {
	m := w.matrix
	r, err := x.route(m)
	if err != nil {
		return nil, err
	}
	if err := n.validate(); err != nil {
		return nil, err
	}
	// A batch's activations and its result for one piece each fit a buffer.
	maxColumns := min(w.adapter.maxBuffer/(4*max(padded(m.K), w.pieces[0].rows)), gpu.MaxGroups)
	tokens := maxColumns / max(r.slots, r.perToken)
	if tokens == 0 {
		return nil, fmt.Errorf("a token's %d columns exceed the limit of %d", max(r.slots, r.perToken), maxColumns)
	}
	size := len(r.experts) * m.Rows
	dst = slices.Grow(dst[:0], size)[:size]
	tensorMax := n.tensorMax(x.Values)
	for first := 0; first < r.tokens; first += tokens {
		b := batch{routing: r, narrowing: n, tensorMax: tensorMax}
		b.tokens = min(tokens, r.tokens-first)
		b.experts = r.experts[first*r.slots:][:b.tokens*r.slots]
		b.values = x.Values[first*r.perToken*m.K:][:b.tokens*r.perToken*m.K]
		if err := w.multiplyBatch(dst[first*r.slots*m.Rows:], b); err != nil {
			return nil, err
		}
	}
	return dst, nil
}

// A batch is some tokens of a matmul.
type batch struct {
	routing
	values    []float32
	narrowing Narrowing
	tensorMax float32
}

// multiplyBatch runs one job for each piece that a column chooses.
func (w *Weights) multiplyBatch(dst []float32, b batch) error {
	m := w.matrix
	device := w.adapter.device
	order, starts := b.sort(m.experts())
	sources := make([]uint32, len(order))
	for i, column := range order {
		sources[i] = uint32(b.source(column))
	}
	narrow, shifts, narrowed := b.narrowing.narrowPass(b.values, m.K, sources, b.tensorMax)
	passes := []gpu.Pass{narrow}
	if len(w.pieces) > 1 { // the first job narrows for all
		for _, shared := range []*gpu.Buffer{shifts, narrowed} {
			defer device.Release(shared)
			if err := device.Keep(shared); err != nil {
				return fmt.Errorf("cannot put the activations on the adapter: %w", err)
			}
		}
	}
	for _, p := range w.pieces {
		columns := order[starts[p.expert]:starts[p.expert+p.experts]]
		if len(columns) == 0 {
			continue
		}
		dequantize, weights := m.dequantizePass(p.packed)
		multiply := b.narrowing.multiplyPass(p, m.K, starts[p.expert:], weights, narrowed, shifts)
		passes = append(passes, dequantize, multiply)
		err := device.Run(passes, func(result []byte) {
			for i, column := range columns {
				copy(dst[column*m.Rows+p.row:], gpu.View[float32](result)[i*p.rows:][:p.rows])
			}
		})
		if err != nil {
			return err
		}
		passes = nil
	}
	return nil
}

// Reference returns what Multiply should, computed on the host. It narrows with
// x448/float16 and sums in float64, so the zero Narrowing gives exact arithmetic.
func Reference(m Matrix, x Activations, n Narrowing) ([]float32, error) {
	weights, err := m.Dequantize()
	if err != nil {
		return nil, err
	}
	r, err := x.route(m)
	if err != nil {
		return nil, err
	}
	if err := n.validate(); err != nil {
		return nil, err
	}
	result := make([]float32, 0, len(r.experts)*m.Rows)
	tensorMax := n.tensorMax(x.Values)
	for column, expert := range r.experts {
		narrowed, shift := n.narrowColumn(x.Values[r.source(column)*m.K:][:m.K], tensorMax)
		for row := range slices.Chunk(weights[int(expert)*m.Rows*m.K:][:m.Rows*m.K], m.K) {
			result = append(result, n.dot(row, narrowed, shift))
		}
	}
	return result, nil
}
