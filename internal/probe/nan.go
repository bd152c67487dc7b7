package probe

import (
	"math"
	"slices"
)

// A nanTrial runs a kernel with a NaN in its input. Spoiled are the results that exact
// arithmetic makes NaN.
type nanTrial func() (spoiled []float32, err error)

// losesNaN reports whether a result that a NaN goes into is finite, as when a clamp or a
// conversion to integers takes the NaN for a number. That hides a fault from whoever looks for NaN.
func (s *search) losesNaN(trial nanTrial) bool {
	spoiled, err := trial()
	if err != nil {
		s.stopped = new(ScoreOfError(err))
	}
	return slices.ContainsFunc(spoiled, finite)
}

// matmulWithNaN puts a NaN in every column, among elements of about the magnitude. What a
// maximum does with one depends on its place, so that moves from column to column, and on
// through further matmuls until each place in a block of 32 has had it.
func matmulWithNaN(m Multiplier, p *Matmul, magnitude float64) nanTrial {
	const block = 32
	return func() (spoiled []float32, _ error) {
		q := *p
		q.Activation = make([]float32, len(p.Activation))
		for place := 0; place < block; {
			for i, v := range p.Activation {
				q.Activation[i] = v * float32(magnitude)
			}
			for column := range slices.Chunk(q.Activation, p.K) {
				column[place%p.K] = float32(math.NaN())
				place++
			}
			got, err := m.Multiply(&q)
			if err != nil {
				return nil, err
			}
			spoiled = append(spoiled, got...)
		}
		return spoiled, nil
	}
}

// attentionWithNaN puts a NaN in the tensor that the kernel's op makes large: the query,
// a key, or a value.
func attentionWithNaN(a Attender, k Kernel) nanTrial {
	return func() ([]float32, error) {
		const key = Keys / 2
		nan := float32(math.NaN())
		in := twoCloseScores(1, 1)
		switch k.Op {
		case Query:
			in.Q[0] = nan
		case Scores:
			in.K[key*HeadSize] = nan
		default:
			copy(in.V[key*HeadSize:], slices.Repeat([]float32{nan}, HeadSize))
		}
		in.Q = slices.Repeat(in.Q, k.Tokens)
		return a.Attend(in)
	}
}
