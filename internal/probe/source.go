package probe

import (
	"math/rand/v2"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// A MUL_MAT_ID has this many experts, and each token uses some of them.
const experts, expertsUsed = 4, 2

// A Quantizer stores rows of k values in a type, and also returns the values
// that the stored ones stand for. It gives ErrUnsupported for a type that it lacks.
type Quantizer func(t gguf.Type, values []float32, k int) (data []byte, dequantized []float32, err error)

// A Trial is a test that is ready to run on one multiplier after another.
type Trial[Result any] func(Target, Multiplier) Result

// A Source makes trials.
type Source struct {
	Quantize Quantizer
	Limit    float64 // the NMSE above which a result is wrong

	// The last weights are kept, since some types are slow to quantize.
	last        weightsKey
	weights     *Weights
	dequantized []float32
}

type weightsKey struct {
	Kernel
	bound float32
}

// The streams of random numbers.
const (
	weightStream = iota
	activationStream
	routingStream
)

func random(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(1, stream)) }

// signed returns a value that is uniform in ±1.
func signed(r *rand.Rand) float32 { return 2*r.Float32() - 1 }

func sign(r *rand.Rand) float32 { return float32(2*r.IntN(2) - 1) }

// matmul returns a matmul with an activation of zeros, and its dequantized
// weights, which are uniform in ±bound.
func (s *Source) matmul(k Kernel, bound float32) (*Matmul, []float32, error) {
	key := weightsKey{k, bound}
	key.Tokens = 0
	if key != s.last {
		w := &Weights{Type: k.Type, K: k.K, Rows: k.Rows}
		if k.Op == MulMatID {
			w.Experts = experts
		}
		values := make([]float32, max(1, w.Experts)*k.Rows*k.K)
		r := random(weightStream)
		for i := range values {
			values[i] = bound * signed(r)
		}
		var err error
		if w.Data, values, err = s.Quantize(k.Type, values, k.K); err != nil {
			return nil, nil, err
		}
		s.last = key
		s.weights = w
		s.dequantized = values
	}
	p := &Matmul{Weights: s.weights, Tokens: k.Tokens}
	if k.Op == MulMatID {
		r := random(routingStream)
		for range k.Tokens {
			for _, expert := range r.Perm(experts)[:expertsUsed] {
				p.IDs = append(p.IDs, int32(expert))
			}
		}
	}
	// A column for each slot, as at an expert's down projection.
	p.Activation = make([]float32, p.Results()*k.K)
	return p, s.dequantized, nil
}
