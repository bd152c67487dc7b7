package probe

import (
	"math"
	"slices"
	"testing"
)

// clampAsC is fminf(fmaxf(v, -65504), 65504), which takes a NaN for the other operand.
func clampAsC(v float32) float32 {
	if math.IsNaN(float64(v)) {
		return -65504
	}
	return clamp(v)
}

func TestSearchSeesALostNaN(t *testing.T) {
	atOnePlace := multiplierFunc(func(p *Matmul) ([]float32, error) {
		q := *p
		q.Activation = slices.Clone(p.Activation)
		for column := range slices.Chunk(q.Activation, p.K) {
			column[31] = clampAsC(column[31])
		}
		return model{same, same}.Multiply(&q)
	})
	for name, c := range map[string]struct {
		m     Multiplier
		loses bool
	}{
		"f16":                    {prescaled(1, 1), false},
		"a clamp that keeps NaN": {model{clamp, clamp}, false},
		"a clamped input":        {model{clampAsC, same}, true},
		"a clamped result":       {model{same, clampAsC}, true},
		"one place in a block":   {atOnePlace, true},
	} {
		for _, op := range []Op{MulMat, MulMatID} {
			if w := searchOn(t, op, c.m); w.Outcome != Holds || w.LosesNaN != c.loses {
				t.Errorf("%s, %s: got %+v", name, op, w)
			}
		}
	}
	for _, op := range []Op{Query, Scores, ValueSum} {
		keeps := searchOn(t, op, attender{narrow: map[Op]func(float32) float32{op: clamp}})
		loses := searchOn(t, op, attender{narrow: map[Op]func(float32) float32{op: clampAsC, ValueSum: clampAsC}})
		if keeps.LosesNaN || !loses.LosesNaN {
			t.Errorf("%s: got %+v and %+v", op, keeps, loses)
		}
	}
}
