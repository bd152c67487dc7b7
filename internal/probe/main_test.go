package probe

import (
	"encoding/binary"
	"testing"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

func newSource() *Source {
	asF32 := func(_ gguf.Type, values []float32, _ int) ([]byte, []float32, error) {
		data, err := binary.Append(nil, binary.LittleEndian, values)
		return data, values, err
	}
	return &Source{Limit: DefaultLimit, Quantize: asF32}
}

// A model is a kernel for F32 weights, made of what it does to each activation
// and to each sum.
type model struct {
	in, out func(float32) float32
}

func (m model) Multiply(p *Matmul) ([]float32, error) {
	weights := make([]float32, len(p.Data)/4)
	if _, err := binary.Decode(p.Data, binary.LittleEndian, weights); err != nil {
		return nil, err
	}
	var result []float32
	for token := range p.Tokens {
		for slot := range p.Slots() {
			matrix := weights
			column := p.Activation[(token*p.Columns()+slot%p.Columns())*p.K:]
			if p.IDs != nil {
				matrix = weights[int(p.IDs[token*p.Slots()+slot])*p.K*p.Rows:]
			}
			for row := range p.Rows {
				var sum float32
				for i := range p.K {
					sum += matrix[row*p.K+i] * m.in(column[i])
				}
				result = append(result, m.out(sum))
			}
		}
	}
	return result, nil
}

type multiplierFunc func(*Matmul) ([]float32, error)

func (f multiplierFunc) Multiply(p *Matmul) ([]float32, error) { return f(p) }

func same(v float32) float32 { return v }

func half(v float32) float32 { return float16.Fromfloat32(v).Float32() }

func clamp(v float32) float32 { return min(max(v, -65504), 65504) }

// prescaled narrows at one factor, and scales back by another.
func prescaled(factor, back float32) model {
	return model{func(v float32) float32 { return half(v * factor) }, func(v float32) float32 { return v * back }}
}

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}
