package probe

import (
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

// ErrUnsupported is the error of a multiplier that has no kernel for a matmul.
var ErrUnsupported = errors.New("unsupported")

// A Multiplier computes matmuls. The result has Rows values for each of the
// matmul's Results, as ggml lays them out.
type Multiplier interface {
	Multiply(*Matmul) ([]float32, error)
}

// Weights are a matrix of Rows rows of K, or one such for each expert.
type Weights struct {
	Type    gguf.Type
	K, Rows int
	Experts int // 0 for a MUL_MAT
	Data    []byte
}

// A Matmul is a MUL_MAT or, if its weights have experts, a MUL_MAT_ID.
type Matmul struct {
	*Weights
	Tokens int
	// Activation has Columns columns of K for each token.
	Activation []float32
	// IDs has Slots experts for each token. Slot s reads column s % Columns.
	IDs []int32
	// F32 asks for an f32 accumulator, as GGML_PREC_F32 does.
	F32 bool
}

// Columns returns how many activation columns each token has.
func (p *Matmul) Columns() int { return len(p.Activation) / p.K / p.Tokens }

// Slots returns how many experts each token uses: 1 in a MUL_MAT.
func (p *Matmul) Slots() int { return max(1, len(p.IDs)/p.Tokens) }

// Results returns how many columns the result has.
func (p *Matmul) Results() int { return p.Slots() * p.Tokens }

// validate finds what would make a kernel read out of bounds.
func (p *Matmul) validate() error {
	if p.K < 1 || p.Rows < 1 || p.Tokens < 1 || p.Experts < 0 {
		return errors.New("the matmul is empty")
	}
	size, err := p.Type.Size([]int64{int64(p.K), int64(p.Rows), int64(max(1, p.Experts))})
	switch {
	case err != nil:
		return err
	case size != int64(len(p.Data)):
		return fmt.Errorf("the weights have %d bytes, not %d", len(p.Data), size)
	case (p.Experts == 0) != (len(p.IDs) == 0) || len(p.IDs)%p.Tokens != 0:
		return fmt.Errorf("%d expert ids do not go with %d experts and %d tokens", len(p.IDs), p.Experts, p.Tokens)
	case p.Columns() == 0 || len(p.Activation) != p.Columns()*p.K*p.Tokens || p.Slots()%p.Columns() != 0:
		return fmt.Errorf("%d activations do not go with rows of %d and %d tokens", len(p.Activation), p.K, p.Tokens)
	}
	for ids := range slices.Chunk(p.IDs, p.Slots()) {
		if slices.Min(ids) < 0 || int(slices.Max(ids)) >= p.Experts {
			return fmt.Errorf("an expert id is not from 0 to %d", p.Experts-1)
		}
	}
	return nil
}

// Exact computes the matmul in float64, from its dequantized weights.
func (p *Matmul) Exact(weights []float32) []float64 {
	result := make([]float64, p.Results()*p.Rows)
	slots := p.Slots()
	columns := p.Columns()
	measure.Parallel(runtime.GOMAXPROCS(0), p.Results(), p.Rows*p.K, func(i int) {
		column := p.Activation[(i/slots*columns+i%slots%columns)*p.K:][:p.K]
		matrix := weights
		if p.Experts > 0 {
			matrix = weights[int(p.IDs[i])*p.Rows*p.K:]
		}
		for row := range p.Rows {
			result[i*p.Rows+row] = dot(matrix[row*p.K:], column)
		}
	})
	return result
}

// dot takes as much of a as b is long.
func dot(a, b []float32) (sum float64) {
	for i, v := range a[:len(b)] {
		sum += float64(v) * float64(b[i])
	}
	return sum
}
