package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// A Pattern is a way to make up an activation.
type Pattern string

// The patterns.
const (
	// Uniform is uniform in ±magnitude.
	Uniform Pattern = "uniform"
	// Large is uniform in ±1, but in every fourth token one element in 64 is at
	// the magnitude. Their signs alternate, so that an overflow gives inf - inf.
	Large Pattern = "large"
	// Measured has one element at the magnitude, and the rest make up an rms.
	Measured Pattern = "measured"
)

// The spacing of Large's elements.
const largeTokens, largeElements = 4, 64

// sweepBound is about the size of a real model's weights. With it Large's
// results fit f16 whenever its inputs do.
const sweepBound = 1.0 / 32

// An Activation describes the columns of a case.
type Activation struct {
	Pattern   Pattern
	Magnitude float64
	// A Measured activation has these too, from the column that it copies.
	RMS         float64
	Model, Site string
	Length      int
}

// A Case is one matmul of a sweep.
type Case struct {
	Kernel
	Activation
}

// Activations returns one of a pattern for each magnitude.
func Activations(pattern Pattern, magnitudes ...float64) (list []Activation) {
	for _, m := range magnitudes {
		list = append(list, Activation{Pattern: pattern, Magnitude: m})
	}
	return list
}

// Edges returns what a sweep tries by default: the small side, and either side
// of the ceilings of f16 and 2^-6. 2.4e-2 and 9.1e4 were seen in real models.
func Edges() []Activation {
	return append(Activations(Uniform, 1, 2.4e-2, 1e-3, 1e-4, 1e-5, 9.1e4),
		Activations(Large, 6.5e4, 6.6e4, 9.1e4, 2e5, 4e6, 4.2e6)...)
}

// Extremes returns activations like the smallest and the largest column that a
// profile's weights were multiplied by.
func Extremes(ctx context.Context, path string) ([]Activation, error) {
	p, err := profile.Open(path)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	ranges, err := p.Measure(ctx)
	if err != nil {
		return nil, err
	}
	var columns []*profile.Column
	for _, a := range ranges.Activations {
		if a.Kind == profile.Input && a.Sites[0].HasWeight() && a.Largest != nil {
			columns = append(columns, a.Smallest, a.Largest)
		}
	}
	if columns == nil {
		return nil, fmt.Errorf("%s has no finite input column of a weight to copy; name another profile", path)
	}
	bySize := func(a, b *profile.Column) int { return cmp.Compare(a.MaxAbs, b.MaxAbs) }
	var list []Activation
	for _, c := range []*profile.Column{slices.MinFunc(columns, bySize), slices.MaxFunc(columns, bySize)} {
		a := Activation{
			Pattern: Measured, Magnitude: float64(c.MaxAbs), RMS: float64(c.RMS),
			Model: p.Run.Model.Name, Site: c.Site.Name,
		}
		if len(c.Site.Shape) > 0 {
			a.Length = int(c.Site.Shape[0])
		}
		list = append(list, a)
	}
	return list, nil
}

// Cases crosses kernels with activations. A measured column keeps its own
// length, on which its rms depends, rounded up to whole blocks.
func Cases(kernels []Kernel, activations []Activation) (cases []Case, err error) {
	for _, k := range kernels {
		if !k.Op.IsMatmul() {
			return nil, errors.New("--ops: a sweep takes only dense and routed; probe backend also takes attention")
		}
		for _, a := range activations {
			c := Case{k, a}
			block, _ := k.Type.Block()
			if a.Length > 0 {
				c.K = (a.Length + int(block) - 1) / int(block) * int(block)
			}
			if err := c.Validate(); err != nil {
				return nil, err
			}
			cases = append(cases, c)
		}
	}
	return cases, nil
}

// fill makes up one column of a token.
func (a Activation) fill(column []float32, token int, r *rand.Rand) {
	for i := range column {
		column[i] = signed(r)
	}
	switch {
	case a.Pattern == Uniform:
		for i := range column {
			column[i] *= float32(a.Magnitude)
		}
	case a.Pattern == Large && token%largeTokens == 0:
		value := float32(a.Magnitude)
		for i := 0; i < len(column); i += largeElements {
			column[i] = value
			value = -value
		}
	case a.Pattern == Measured:
		n := float64(len(column))
		rest := math.Sqrt(max(0, n*a.RMS*a.RMS-a.Magnitude*a.Magnitude) / max(1, n-1))
		// Magnitudes uniform in [low, high] have a mean square of (low² + low·high + high²)/3.
		high := min(a.Magnitude, math.Sqrt(3)*rest)
		low := min(high, max(0, (math.Sqrt(12*rest*rest-3*high*high)-high)/2))
		for i, v := range column {
			column[i] = float32(math.Copysign(low, float64(v)) + (high-low)*float64(v))
		}
		column[r.IntN(len(column))] = sign(r) * float32(a.Magnitude)
	}
}

// Sweep makes the trial that scores a case. Once it has run on ggml's CPU
// backend, it compares later results with that one as well.
func (s *Source) Sweep(c Case) (Trial[Score], error) {
	p, weights, err := s.matmul(c.Kernel, sweepBound)
	if err != nil {
		return nil, err
	}
	r := random(activationStream)
	for i, column := range slices.Collect(slices.Chunk(p.Activation, c.K)) {
		c.fill(column, i/p.Slots(), r)
	}
	want := p.Exact(weights)
	var cpu []float32
	return func(target Target, m Multiplier) Score {
		got, err := m.Multiply(p)
		if err != nil {
			return ScoreOfError(err)
		}
		score := Compare(got, want, s.Limit)
		against := Compare(got, cpu, s.Limit)
		if against.Measured() {
			score.AgainstCPU = []float64{against.NMSE}
		}
		if target.CPU && score.Measured() {
			cpu = got
		}
		return score
	}, nil
}
