package probe

import (
	"math"
	"slices"

	"github.com/x448/float16"
)

// The shape of the attention that is probed. It has one head.
const (
	HeadSize = 64
	Keys     = 256       // llama.cpp pads its cache to a multiple of this
	Scale    = 1.0 / 8.0 // 1/sqrt(HeadSize)
)

// An Attention is softmax(Scale·Q·K)·V with nothing masked. Q has a column of
// HeadSize for each token. K and V have one for each key, of values that f16
// stores exactly.
type Attention struct{ Q, K, V []float32 }

// An Attender is a Multiplier that also has flash attention.
type Attender interface {
	Attend(*Attention) ([]float32, error)
}

// exact computes the attention of the first token in float64.
func (a *Attention) exact() []float64 {
	scores := make([]float64, Keys)
	for key := range scores {
		scores[key] = Scale * dot(a.K[key*HeadSize:], a.Q[:HeadSize])
	}
	top := slices.Max(scores)
	total := 0.0
	result := make([]float64, HeadSize)
	for key, score := range scores {
		share := math.Exp(score - top)
		total += share
		for i := range result {
			result[i] += share * float64(a.V[key*HeadSize+i])
		}
	}
	for i := range result {
		result[i] /= total
	}
	return result
}

// attentions make one token's attention in which only the op's tensor is as
// large as the magnitude. Each can do so from 2^from to 2^to.
var attentions = map[Op]struct {
	from, to int
	make     func(magnitude float64) *Attention
}{
	Query:    {0, 24, func(m float64) *Attention { return twoCloseScores(m, 0x1p-10) }},
	Scores:   {8, 30, func(m float64) *Attention { return twoCloseScores(m/0x1p15, 0x1p15) }},
	ValueSum: {8, 23, equalScores},
}

func newAttention() *Attention {
	return &Attention{make([]float32, HeadSize), make([]float32, Keys*HeadSize), make([]float32, Keys*HeadSize)}
}

// twoCloseScores returns an attention whose first key scores q·k. The last scores a
// little less from half of q, so that a clamp, which gives no NaN, shows by
// changing the winner. The other keys score 0.
func twoCloseScores(q, k float64) *Attention {
	const nearlyTwice = 2 - 0x1p-8 // f16 tells the two scores apart
	a := newAttention()
	r := random(activationStream)
	a.Q[0], a.Q[1] = float32(q), float32(q/2)
	a.K[0], a.K[(Keys-1)*HeadSize+1] = float32(k), float32(k*nearlyTwice)
	for i := range a.V {
		a.V[i] = float16.Fromfloat32(signed(r)).Float32()
	}
	return a
}

// equalScores returns an attention that weighs every key alike, and whose values
// add up to ±sum. They are whole multiples of its last bit, so that f16 adds
// them without rounding, in any order.
func equalScores(sum float64) *Attention {
	a := newAttention()
	r := random(activationStream)
	bit := math.Ldexp(1, math.Ilogb(sum)) / octave
	for i := range HeadSize {
		step := sign(r) * float32(bit)
		for key := range Keys {
			a.V[key*HeadSize+i] = step * float32((int(sum/bit)+key)/Keys)
		}
	}
	return a
}

func (s *Source) searchAttention(k Kernel) Trial[Window] {
	kind := attentions[k.Op]
	return func(_ Target, m Multiplier) (w Window) {
		attender, ok := m.(Attender)
		if !ok {
			return Window{Score: ScoreOfError(ErrUnsupported)}
		}
		e := func(magnitude float64) ([]float32, []float64, error) {
			a := kind.make(magnitude)
			want := slices.Repeat(a.exact(), k.Tokens)
			a.Q = slices.Repeat(a.Q, k.Tokens)
			got, err := attender.Attend(a)
			return got, want, err
		}
		se := search{limit: s.Limit}
		w.Score, _ = se.try(e, power(kind.from))
		se.ceiling(&w, e, power(kind.from), power(kind.to))
		if w.Outcome == Holds {
			w.LosesNaN = se.losesNaN(attentionWithNaN(attender, k))
		}
		return se.result(w)
	}
}
