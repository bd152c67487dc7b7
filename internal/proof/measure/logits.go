package measure

import (
	"bytes"
	"math"
	"slices"
	"unsafe"
)

// A Position is how one token's logits compare with the base's.
type Position struct {
	Identical          bool // bit for bit
	BaseFinite, Finite bool
	// BaseTop and Top are the first tokens with the largest logit, or -1 for logits
	// that are not finite.
	BaseTop, Top int32
	KL           float64 // Σ p·ln(p/q), where p is the base's
	// BaseLoss and Loss are -ln of the next token's probability, if HasNext.
	HasNext        bool
	BaseLoss, Loss float64
}

// Compare compares the logits of one token. Next is the token that follows it in
// the text, or -1.
func Compare(base, other []float32, next int32) Position {
	p := Position{HasNext: next >= 0, Identical: bytes.Equal(raw(base), raw(other)), BaseTop: top(base)}
	p.Top = p.BaseTop
	if !p.Identical {
		p.Top = top(other)
	}
	p.BaseFinite = p.BaseTop >= 0
	p.Finite = p.Top >= 0
	if !p.BaseFinite || !p.Finite {
		p.KL = math.NaN()
		p.BaseLoss = math.NaN()
		p.Loss = math.NaN()
		return p
	}
	baseMax := base[p.BaseTop]
	otherMax := other[p.Top]
	s := exponentials(base, other, baseMax, otherMax)
	p.KL = max(0, s.gap/s.base+math.Log(s.other/s.base)) // rounding can take it just below
	if p.HasNext {
		p.BaseLoss = float64(baseMax) - float64(base[next]) + math.Log(s.base)
		p.Loss = float64(otherMax) - float64(other[next]) + math.Log(s.other)
	}
	return p
}

func raw(x []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(x))), 4*len(x))
}

// top returns the index of the first largest value, or -1 unless all are finite.
// It goes by blocks, so that only one is searched a value at a time.
func top(x []float32) int32 {
	const block = 1024
	best := float32(math.Inf(-1))
	at := -1
	for start := 0; start < len(x); start += block {
		v := largest(x[start:min(len(x), start+block)])
		if math.IsNaN(float64(v)) {
			return -1
		}
		if v > best {
			best = v
			at = start
		}
	}
	if at < 0 {
		return -1
	}
	return int32(at + slices.Index(x[at:], best))
}

// lanes is how many values the vector code takes at a time.
const lanes = 8

// largest returns the largest value, or NaN unless all are finite.
func largest(x []float32) float32 {
	best := float32(-math.MaxFloat32)
	var nan float32
	n := len(x) &^ (lanes - 1)
	if vectorized && n > 0 {
		best, nan = largestVector(x[:n])
		x = x[n:]
	}
	for _, v := range x {
		nan += v * 0 // inf times 0 is NaN too
		if v > best {
			best = v
		}
	}
	return best + nan
}

// negligible is how far below the largest a logit's token counts for nothing: a
// million of them have a probability of 1e-20. It keeps the sums' terms clear of
// subnormals, which are slow.
const negligible = -60

// sums are over a vocabulary, where a and b are logits less their largest.
type sums struct {
	base, other float64 // Σ e^a and Σ e^b
	gap         float64 // Σ e^a·(a-b)
}

func exponentials(base, other []float32, baseMax, otherMax float32) (s sums) {
	done := 0
	n := len(base) &^ (lanes - 1)
	if vectorized && n > 0 {
		s.base, s.other, s.gap = exponentialsVector(base[:n], other[:n], baseMax, otherMax)
		done = n
	}
	for i := done; i < len(base); i++ {
		a, b := float64(base[i]-baseMax), float64(other[i]-otherMax)
		if a > negligible {
			e := math.Exp(a)
			s.base += e
			s.gap += e * (a - b)
		}
		if b > negligible {
			s.other += math.Exp(b)
		}
	}
	return s
}
