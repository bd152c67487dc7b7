package measure

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// logSoftmax is the definition, in float64.
func logSoftmax(logits []float32) []float64 {
	largest := float64(slices.Max(logits))
	sum := 0.0
	for _, v := range logits {
		sum += math.Exp(float64(v) - largest)
	}
	result := make([]float64, len(logits))
	for i, v := range logits {
		result[i] = float64(v) - largest - math.Log(sum)
	}
	return result
}

func noisy(r *rand.Rand, around []float32, deviation float64) []float32 {
	values := slices.Clone(around)
	for i := range values {
		values[i] += float32(deviation * r.NormFloat64())
	}
	return values
}

// bothWays runs a test on the vector code, if there is any, and on the plain.
func bothWays(t *testing.T, test func(*testing.T)) {
	t.Helper()
	defer func(was bool) { vectorized = was }(vectorized)
	t.Run("default", test)
	vectorized = false
	t.Run("plain", test)
}

func TestCompareMeetsTheDefinition(t *testing.T) {
	bothWays(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(1, 2))
		for _, size := range []int{1, 7, 8, 1031, 50257} {
			for _, spread := range []float64{0.1, 3, 40} {
				for _, noise := range []float64{1e-3, 0.1, 30} {
					base := noisy(r, make([]float32, size), spread)
					other := noisy(r, base, noise)
					next := r.IntN(size)
					p := logSoftmax(base)
					q := logSoftmax(other)
					want := 0.0
					for i := range p {
						want += math.Exp(p[i]) * (p[i] - q[i])
					}
					got := Compare(base, other, int32(next))
					klAgrees := math.Abs(got.KL-want) <= 1e-7+1e-6*want
					lossAgrees := math.Abs(got.BaseLoss+p[next]) < 1e-6 && math.Abs(got.Loss+q[next]) < 1e-6
					if !klAgrees || !lossAgrees ||
						p[got.BaseTop] != slices.Max(p) || q[got.Top] != slices.Max(q) || got.Identical {
						t.Errorf("%d logits of %g with noise %g: got %+v, want KL %g", size, spread, noise, got, want)
					}
				}
			}
		}
	})
}

func TestTiesMasksAndIdentity(t *testing.T) {
	bothWays(t, func(t *testing.T) {
		logits := make([]float32, 3000)
		logits[5] = -math.MaxFloat32
		logits[1500] = 2
		logits[2999] = 2
		p := Compare(logits, slices.Clone(logits), -1)
		if !p.Identical || p.KL != 0 || p.Top != 1500 || p.HasNext {
			t.Errorf("got %+v", p)
		}
		signed := slices.Clone(logits)
		signed[0] = float32(math.Copysign(0, -1))
		if p := Compare(logits, signed, -1); p.Identical || p.KL != 0 {
			t.Errorf("-0 for 0: got %+v", p)
		}
	})
}

func TestEveryMeasureFailsOnANonfiniteValue(t *testing.T) {
	bothWays(t, func(t *testing.T) {
		const size = 1035
		good := noisy(rand.New(rand.NewPCG(3, 4)), make([]float32, size), 1)
		for _, v := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
			for at := range size {
				bad := slices.Clone(good)
				bad[at] = float32(v)
				for _, pair := range [][2][]float32{{good, bad}, {bad, good}, {bad, bad}} {
					var tally Tally
					tally.Add(Place{}, Compare(good, good, 0))
					tally.Add(Place{Position: 1}, Compare(pair[0], pair[1], 0))
					tally.Add(Place{Position: 2}, Compare(good, good, 0))
					l := tally.Logits()
					nmse := Columns(pair[0], pair[1], size, 1)[0]
					passes := func(f Figure) bool { return f.Within(math.MaxFloat64) }
					if slices.ContainsFunc([]Figure{l.MeanKL, l.P99KL, l.MaxKL, l.Ratio, nmse.NMSE()}, passes) ||
						l.Top1 == 1 || l.FirstNonfinite.Position != 1 || nmse.Finite() {
						t.Fatalf("%g at %d: got %+v and %+v", v, at, l, nmse)
					}
				}
			}
		}
	})
}

func TestTally(t *testing.T) {
	var tally Tally
	if text, err := json.Marshal(tally.Logits()); err != nil || tally.Logits().MeanKL.Within(1) {
		t.Fatalf("no positions: %s, %v", text, err)
	}
	for i := range 200 { // divergences of 1 to 200, and losses that grow by 0 and 1 in turn
		tally.Add(Place{Position: int32(i)}, Position{
			BaseFinite: true, Finite: true, Top: int32(i % 4 / 3), KL: float64(i*7%200 + 1),
			HasNext: true, BaseLoss: 2, Loss: float64(2 + i%2),
		})
	}
	l := tally.Logits()
	for name, pair := range map[string][2]Figure{
		"mean":              {l.MeanKL, 100.5},
		"its error":         {l.MeanKLError, Figure(math.Sqrt(201.0 / 12))},
		"p99":               {l.P99KL, 198},
		"max":               {l.MaxKL, 200},
		"where":             {Figure(l.MaxAt.Position), 57},
		"top-1":             {l.Top1, 0.75},
		"perplexity":        {l.BasePerplexity, math.E * math.E},
		"ratio":             {l.Ratio, math.SqrtE},
		"the ratio's error": {l.RatioError, Figure(math.SqrtE * 0.5 / math.Sqrt(199))},
	} {
		if !(math.Abs(float64(pair[0]/pair[1])-1) < 1e-12) {
			t.Errorf("%s: got %g, want %g", name, pair[0], pair[1])
		}
	}
}

func TestColumnsOnThreads(t *testing.T) {
	const rows, columns = 1000, 333
	got := make([]float32, rows*columns)
	want := slices.Repeat([]float32{2}, rows*columns)
	for i := range got {
		got[i] = float32(2 + i/rows)
	}
	for c, e := range Columns(got, want, rows, 4) {
		if e.NMSE() != Figure(c*c)/4 {
			t.Fatalf("column %d: got %g", c, e.NMSE())
		}
	}
	zeros := []float32{0}
	if Columns(zeros, zeros, 1, 1)[0].NMSE() != 0 || Columns([]float32{1}, zeros, 1, 1)[0].NMSE().Within(1e300) {
		t.Error("only zeros may match zeros")
	}
}

func BenchmarkCompare(b *testing.B) {
	r := rand.New(rand.NewPCG(1, 2))
	base := noisy(r, make([]float32, 151936), 3)
	other := noisy(r, base, 0.1)
	for b.Loop() {
		Compare(base, other, 0)
	}
}
