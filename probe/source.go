package probe

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// An Op is a family of kernels.
type Op string

// The ops. The last three are flash attention, named as the kinds of a profile
// for what is made large.
const (
	Dense    Op = "dense"  // MUL_MAT
	Routed   Op = "routed" // MUL_MAT_ID
	Query    Op = "query"
	Scores   Op = "score"
	ValueSum Op = "value_sum"
)

// IsProduct reports whether the op has weights.
func (o Op) IsProduct() bool { return o == Dense || o == Routed }

// A routed product has these many experts, and each token uses some of them.
const experts, expertsUsed = 4, 2

// A Kernel is what a backend picks its code by.
type Kernel struct {
	Op      Op
	Type    gguf.Type // of the weights, or of attention's K and V
	Tokens  int
	K, Rows int // of the weights
}

// maxElements bounds each tensor of a made-up product, at 1 GiB of f32.
const maxElements = 1 << 28

// Validate refuses a shape that the type cannot have, or that is too large.
func (k Kernel) Validate() error {
	for _, pair := range [][2]int{{k.K, k.Rows}, {k.K, k.Tokens}, {k.Rows, k.Tokens}} {
		if pair[0] < 1 || pair[1] < 1 || pair[0] > maxElements/experts/pair[1] {
			return fmt.Errorf("cannot probe k = %d with %d rows and %d tokens: each must be at least 1, and any two multiplied at most 2^26", k.K, k.Rows, k.Tokens)
		}
	}
	_, err := k.Type.Size([]int64{int64(k.K)})
	return err
}

// WeightTypes lists the types that a model's weights can have.
func WeightTypes() (types []gguf.Type) {
	const lastID = 63 // above ggml's last
	for t := range gguf.Type(lastID + 1) {
		elements, _ := t.Block()
		if elements > 0 && !slices.Contains([]string{"q8_1", "q8_K", "i8", "i16", "i32", "i64", "f64"}, t.String()) {
			types = append(types, t)
		}
	}
	return types
}

// ParseType returns the weight type with that name, in any case.
func ParseType(name string) (gguf.Type, error) {
	var names []string
	for _, t := range WeightTypes() {
		if strings.EqualFold(name, t.String()) {
			return t, nil
		}
		names = append(names, t.String())
	}
	return 0, fmt.Errorf("the weight types are %s", strings.Join(names, ", "))
}

// A Quantizer stores rows of k values in a type, and also returns the values
// that the stored ones stand for. It gives ErrUnsupported for a type that it lacks.
type Quantizer func(t gguf.Type, values []float32, k int) (data []byte, dequantized []float32, err error)

// A Trial is a test that is ready to run on one multiplier after another.
type Trial[Result any] func(Contestant, Multiplier) Result

// A Source makes trials.
type Source struct {
	Quantize Quantizer
	Limit    float64 // the NMSE past which a result is wrong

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

// product returns a product with an activation of zeros, and its dequantized
// weights, which are uniform in ±bound.
func (s *Source) product(k Kernel, bound float32) (*Product, []float32, error) {
	key := weightsKey{k, bound}
	key.Tokens = 0
	if key != s.last {
		w := &Weights{Type: k.Type, K: k.K, Rows: k.Rows}
		if k.Op == Routed {
			w.Experts = experts
		}
		values, r := make([]float32, max(1, w.Experts)*k.Rows*k.K), random(weightStream)
		for i := range values {
			values[i] = bound * signed(r)
		}
		var err error
		if w.Data, values, err = s.Quantize(k.Type, values, k.K); err != nil {
			return nil, nil, err
		}
		s.last, s.weights, s.dequantized = key, w, values
	}
	p := &Product{Weights: s.weights, Tokens: k.Tokens}
	if k.Op == Routed {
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
