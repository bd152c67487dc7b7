package kernels

import (
	"fmt"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/gpu"
)

// maxK is the longest row. The widest layers of today's models have under 2^17.
const maxK = 1 << 18

// A Matrix is weights as ggml stores them, with no gaps between rows.
type Matrix struct {
	Type    gguf.Type
	K, Rows int // ne[0] and ne[1]
	Experts int // ne[2]; 0 means 1
	Data    []byte
}

// Floats returns a matrix of F32 weights that shares their memory.
func Floats(values []float32, k, rows, experts int) Matrix {
	return Matrix{Type: gguf.F32, K: k, Rows: rows, Experts: experts, Data: gpu.View[byte](values)}
}

func (m Matrix) experts() int { return max(m.Experts, 1) }

func (m Matrix) rowBytes() int { return len(m.Data) / (m.Rows * m.experts()) }

func (m Matrix) validate() error {
	shape := []int64{int64(m.K), int64(m.Rows), int64(m.experts())}
	size, err := m.Type.Size(shape)
	switch {
	case decoders[m.Type] == nil:
		return fmt.Errorf("the kernels do not read %s weights; give them as one of %v", m.Type, Types())
	case err != nil:
		return err
	case size == 0 || m.Experts < 0:
		return fmt.Errorf("weights of shape [%d %d %d] are empty", m.K, m.Rows, m.Experts)
	case m.K > maxK:
		return fmt.Errorf("rows of %d weights exceed the limit of %d", m.K, maxK)
	case size != int64(len(m.Data)):
		return fmt.Errorf("%s weights of shape %d take %d bytes, not %d", m.Type, shape, size, len(m.Data))
	}
	return nil
}

// Weights are a matrix that an adapter is ready to multiply by.
type Weights struct {
	adapter  *Adapter
	matrix   Matrix
	pieces   []piece
	resident int // bytes
}

// A piece is as much of a matrix as one buffer holds as f32: some whole experts,
// or some rows of one.
type piece struct {
	expert, experts int
	row, rows       int
	packed          *gpu.Buffer
}

// Upload puts as much of m on the adapter as Options.Memory has room for. Each
// matmul streams the rest, so m.Data must stay as it is until Release.
func (a *Adapter) Upload(m Matrix) (*Weights, error) {
	if err := m.validate(); err != nil {
		return nil, err
	}
	w := &Weights{adapter: a, matrix: m, pieces: m.split(min(a.maxBuffer/(4*padded(m.K)), gpu.MaxGroups))}
	for _, p := range w.pieces {
		if p.packed.Size > a.free {
			break
		}
		a.free -= p.packed.Size
		w.resident += p.packed.Size
		if err := a.device.Keep(p.packed); err != nil {
			w.Release()
			return nil, fmt.Errorf("cannot put the weights on the adapter: %w", err)
		}
	}
	return w, nil
}

// split returns pieces of at most maxRows rows in all. The first is the largest.
func (m Matrix) split(maxRows int) (pieces []piece) {
	experts := max(maxRows/m.Rows, 1)
	for expert := 0; expert < m.experts(); expert += experts {
		for row := 0; row < m.Rows; row += maxRows {
			p := piece{
				expert: expert, experts: min(experts, m.experts()-expert),
				row: row, rows: min(maxRows, m.Rows-row),
			}
			p.packed = gpu.Input(m.Data[(expert*m.Rows+row)*m.rowBytes():][:p.experts*p.rows*m.rowBytes()])
			pieces = append(pieces, p)
		}
	}
	return pieces
}

// Resident returns how many bytes of the weights stay on the adapter.
func (w *Weights) Resident() int { return w.resident }

// Release frees the weights' room on the adapter. Later matmuls stream them.
func (w *Weights) Release() {
	for _, p := range w.pieces {
		w.adapter.device.Release(p.packed)
	}
	w.adapter.free += w.resident
	w.resident = 0
}
