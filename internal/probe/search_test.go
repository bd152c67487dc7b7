package probe

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

func searchOn(t *testing.T, op Op, m Multiplier) Window {
	t.Helper()
	return must(newSource().Search(Kernel{Op: op, Tokens: 3, K: 64, Rows: 16}))(t)(Target{}, m)
}

func TestSearchFindsEveryPrescale(t *testing.T) {
	for exponent := -30; exponent <= 30; exponent++ {
		factor := float32(math.Ldexp(1, exponent))
		for _, op := range []Op{MulMat, MulMatID} {
			w := searchOn(t, op, prescaled(factor, 1/factor))
			if w.Floor != (Edge{0x1p-14 / float64(factor), true}) ||
				w.Ceiling != (Edge{65504 / float64(factor), true}) || w.Above != Nonfinite {
				t.Errorf("%s at 2^%d: got %+v", op, exponent, w)
			}
			for other := exponent - 1; other <= exponent+1; other++ {
				if got := w.Covers(profile.Prescaled(other)); got != (other == exponent) {
					t.Errorf("%s at 2^%d: covers 2^%d is %v", op, exponent, other, got)
				}
			}
		}
	}
}

func TestSearchSeesFaultyPrescales(t *testing.T) {
	right := prescaled(0x1p-6, 64)
	corrupted := func(corrupt func([]float32) []float32) Multiplier {
		return multiplierFunc(func(p *Matmul) ([]float32, error) {
			result, err := right.Multiply(p)
			return corrupt(result), err
		})
	}
	oneNaN := func(r []float32) []float32 {
		r[5] = float32(math.NaN())
		return r
	}
	flush := func(v float32) float32 {
		v /= 64
		if math.Abs(float64(v)) < 0x1p-13 {
			return 0
		}
		return half(v)
	}
	for name, c := range map[string]struct {
		m              Multiplier
		outcome, above Outcome
		ceiling        float64
	}{
		"reverted":        {prescaled(1, 1), Holds, Nonfinite, 65504},
		"applied twice":   {prescaled(0x1p-12, 0x1p12), Holds, Nonfinite, 65504 * 4096},
		"2^-5":            {prescaled(0x1p-5, 32), Holds, Nonfinite, 65504 * 32},
		"early flush":     {model{flush, right.out}, Holds, Nonfinite, 65504 * 64},
		"a clamp":         {model{func(v float32) float32 { return half(clamp(v)) }, same}, Holds, Clamped, 65504},
		"not scaled back": {prescaled(0x1p-6, 1), Wrong, "", 0},
		"back twice":      {prescaled(0x1p-6, 4096), Wrong, "", 0},
		"zeros":           {prescaled(0x1p-60, 0), Wrong, "", 0},
		"reversed":        {corrupted(func(r []float32) []float32 { slices.Reverse(r); return r }), Wrong, "", 0},
		"one NaN":         {corrupted(oneNaN), Nonfinite, "", 0},
		"short":           {corrupted(func(r []float32) []float32 { return r[1:] }), Failed, "", 0},
	} {
		w := searchOn(t, MulMat, c.m)
		if w.Covers(profile.Prescaled(-6)) || w.Outcome != c.outcome ||
			w.Above != c.above || w.Ceiling.At != c.ceiling {
			t.Errorf("%s: got %+v", name, w)
		}
	}
}

func TestF32HasNoEdges(t *testing.T) {
	w := searchOn(t, MulMat, model{same, same})
	if w.Floor.Found || w.Ceiling.Found || w.Above != "" || !w.Covers(profile.Prescaled(-30)) {
		t.Errorf("got %+v", w)
	}
}

func TestAnErrorLateInTheSearchLeavesNoWindow(t *testing.T) {
	w := searchOn(t, MulMat, multiplierFunc(func(p *Matmul) ([]float32, error) {
		if slices.Contains(p.Activation, 0) && slices.Max(p.Activation) > 1e9 {
			return nil, errors.New("device lost")
		}
		return model{same, same}.Multiply(p)
	}))
	if w.Outcome != Failed || w.Cause != "device lost" || w.Covers(profile.Prescaled(0)) {
		t.Errorf("got %+v", w)
	}
}

// An attender is flash attention, made of what it does to each of three tensors.
type attender struct {
	Multiplier
	narrow map[Op]func(float32) float32
}

func (m attender) Attend(a *Attention) (result []float32, _ error) {
	narrow := func(op Op, v float32) float32 {
		if f := m.narrow[op]; f != nil {
			return f(v)
		}
		return v
	}
	for q := range slices.Chunk(a.Q, HeadSize) {
		scores := make([]float32, Keys)
		for i, k := range a.K {
			scores[i/HeadSize] += k * narrow(Query, q[i%HeadSize])
		}
		top := narrow(Scores, slices.Max(scores))
		total := float32(0)
		sums := make([]float32, HeadSize)
		for key, score := range scores {
			share := float32(math.Exp(Scale * float64(narrow(Scores, score)-top)))
			total += share
			for i := range sums {
				sums[i] = narrow(ValueSum, sums[i]+share*a.V[key*HeadSize+i])
			}
		}
		for _, sum := range sums {
			result = append(result, sum/total)
		}
	}
	return result, nil
}

func TestAttentionBlamesOnlyWhatIsNarrowed(t *testing.T) {
	ops := []Op{Query, Scores, ValueSum}
	for _, narrowed := range ops {
		for _, op := range ops {
			w := searchOn(t, op, attender{narrow: map[Op]func(float32) float32{narrowed: half}})
			if w.Outcome != Holds || w.Ceiling.Found != (op == narrowed) ||
				op == narrowed && (w.Ceiling.At != 65504 || w.Above != Nonfinite) {
				t.Errorf("%s, with %s in f16: got %+v", op, narrowed, w)
			}
		}
		w := searchOn(t, narrowed, attender{narrow: map[Op]func(float32) float32{narrowed: clamp}})
		if !(math.Abs(w.Ceiling.At/65504-1) < 0.03) || w.Above != Clamped {
			t.Errorf("%s clamped: got %+v", narrowed, w)
		}
	}
	if w := searchOn(t, Query, model{}); w.Outcome != Unsupported {
		t.Errorf("with no attention: got %+v", w)
	}
}

func TestVerdictOnWindows(t *testing.T) {
	holds := Score{Outcome: Holds}
	wide := Window{Score: holds, Ceiling: Edge{At: 1e9}}
	narrow := Window{Score: holds, Ceiling: Edge{65504, true}}
	only := func(o Outcome) Window { return Window{Score: Score{Outcome: o}} }
	absent := only(Unsupported)
	gate := new(profile.Prescaled(-6))
	for _, c := range []struct {
		results [][]Window // a dense kernel and a query, on two devices
		expect  *profile.Window
		verdict profile.Verdict
		reason  string
	}{
		{[][]Window{{wide, wide}, {wide, absent}}, gate, profile.Pass, ""},
		{[][]Window{{wide, narrow}, {wide, absent}}, gate, profile.Fail,
			"1 of 3 kernels do not cover the window of 2^-6"},
		{[][]Window{{wide, wide}, {narrow, wide}}, gate, profile.Fail, "which --ops dense,routed leaves out"},
		{[][]Window{{wide, narrow}, {wide, wide}}, nil, profile.Pass, ""},
		{[][]Window{{wide, only(Nonfinite)}, {wide, wide}}, nil, profile.Fail, "are wrong at every magnitude"},
		{[][]Window{{wide, only(Failed)}, {wide, wide}}, gate, profile.Unjudged, "--verbose shows the log"},
		{[][]Window{{narrow, only(Failed)}, {wide, wide}}, gate, profile.Fail, "the window of 2^-6"},
		{[][]Window{{absent, absent}, {absent, absent}}, gate, profile.Unjudged, "none of these kernels is supported"},
		{[][]Window{{wide, absent}, {wide, absent}}, gate, profile.Unjudged,
			"on B, which supports none of these kernels"},
	} {
		table := &Table[Kernel, Window]{
			Targets: []Target{{Name: "A"}, {Name: "B"}},
			Items:   []Kernel{{Op: MulMat}, {Op: Query}},
			Results: c.results,
		}
		verdict, reason := JudgeWindows(table, c.expect, Named{})
		if verdict != c.verdict || !strings.HasSuffix(reason, c.reason) {
			t.Errorf("got %v %q, want %v %q", verdict, reason, c.verdict, c.reason)
		}
	}
}
