package profile

import (
	"flag"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"
	"pgregory.net/rapid"
)

func openAndMeasure(t testing.TB, path string) (*Profile, *Ranges) {
	p := must(Open(path))
	t.Cleanup(func() { p.Close() })
	return p, must(p.Measure(t.Context()))
}

func TestAHistogramCountsExactlyAtEveryEdge(t *testing.T) {
	ok(t, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(t *rapid.T) {
		exponent := rapid.IntRange(-100, 126).Draw(t, "exponent")
		low := float32(math.Ldexp(1, -14-exponent))
		high := float32(math.Ldexp(65504, -exponent))
		values := append(rapid.SliceOf(rapid.Float32Range(0, math.MaxFloat32)).Draw(t, "values"), 0)
		for _, edge := range []float32{low, high} {
			values = append(values, math.Nextafter32(edge, 0), edge, math.Nextafter32(edge, math.MaxFloat32))
		}
		var h Histogram
		h.add(values)
		var wantBelow, wantAbove int64
		halves := map[int]int64{}
		for _, v := range slices.DeleteFunc(values, func(v float32) bool { return v == 0 }) {
			if v < low {
				wantBelow++
			} else if v > high {
				wantAbove++
			}
			halves[math.Ilogb(float64(v)*float64(v))]++
		}
		if below, above := h.Outside(exponent); below != wantBelow || above != wantAbove {
			t.Fatalf("%d are below and %d above, want %d and %d", below, above, wantBelow, wantAbove)
		}
		for n, count := range h.HalfOctaves {
			if halves[n] != count {
				t.Fatalf("%d are from 2^(%d/2), want %d", count, n, halves[n])
			}
		}
	})
}

func TestCostsAreThoseOfTheGate(t *testing.T) {
	run := testRun(4)
	run.Sites[1].Shares = run.Sites[0].Name
	run.Sites[3].WeightType = ""
	run.Sites[3].Role = "kqv"
	faint := inputs(2, 0, 3, 5)
	output := inputs(2, 1e9, 1e-9)
	faint.RMS[2], output.Kind = 1e-4, Output
	p, r := openAndMeasure(t,
		save(t, run, inputs(0, 0.01, 9e4), inputs(1, 0.01, 9e4), faint, output, inputs(3, 1e-9, 2e5)))
	s := must(p.Distributions(t.Context(), r))
	for exponent, want := range map[int][2]int64{0: {0, 2}, -1: {0, 1}, -6: {0, 0}, -8: {1, 0}, -16: {2, 0}} {
		if c := PrescaleCost(exponent, s); [2]int64{c.Below, c.Above} != want || c.NMSE != c.Window.NMSE(1e-4) {
			t.Errorf("at 2^%d: got %+v, want %v below and above", exponent, c, want)
		}
	}
	if s.Faintest.MaxAbs != 5 || s.Faintest.Site.Name != "blk.1.ffn_up" {
		t.Errorf("the faintest column is %+v", s.Faintest)
	}
}

// Real activations have heavy tails: a gated product, or a few outlying channels.
func TestNMSEPredictsHeavyTailedColumns(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 8))
	for name, draw := range map[string]func(i int) float64{
		"normal": func(int) float64 { return r.NormFloat64() },
		"swiglu": func(int) float64 { gate := r.NormFloat64(); return gate / (1 + math.Exp(-gate)) * r.NormFloat64() },
		"outliers": func(i int) float64 {
			if i%256 == 0 {
				return 30 * r.NormFloat64()
			}
			return r.NormFloat64()
		},
	} {
		for _, exponent := range []int{0, -6, -9, -12, -16, -18, -20, -30} {
			const n = 4096
			w := Prescaled(exponent)
			var noise, signal float64
			for i := range n {
				v := float64(float32(0.02 * draw(i)))
				e := float64(float16.Fromfloat32(float32(v*w.Prescale)).Float32())/w.Prescale - v
				noise += e * e
				signal += v * v
			}
			got := w.NMSE(float32(math.Sqrt(signal / n)))
			if !(got < 2*noise/signal && got > noise/signal/2 && got <= 1) {
				t.Errorf("%s at %s: predicted %g, and f16 gives %g", name, w.Name(), got, noise/signal)
			}
		}
	}
	if got := Prescaled(0).NMSE(float32(math.NaN())); got != 1 {
		t.Errorf("a NaN costs %v", got)
	}
}

func TestTheBestPrescaleBalancesTheEdges(t *testing.T) {
	for _, c := range []struct {
		smallest, largest float32
		want              string
	}{
		{0.25, 65504, "2^-6"}, // 64x at each edge
		{0.125, 65504, "2^-6"},
		{0x1p-8, 4192256, "2^-6"},
		{0x1p-8, 4192256.25, "none"},
		{0, 30, "f16"},
		{0, 91000, "2^-2"},
	} {
		s := Span{Largest: &Column{MaxAbs: c.largest}}
		if c.smallest > 0 {
			s.Smallest = &Column{MaxAbs: c.smallest}
		}
		if w, holds := s.Best(); holds != (c.want != "none") || holds && w.Name() != c.want {
			t.Errorf("%+v: got %s, %v", c, w.Name(), holds)
		}
	}
}

func TestTheWidestTensorIsWithinAChunk(t *testing.T) {
	c := newCorpus(1, []int{2, 2})
	copy(c.blocks[0][1].MaxAbs, []float32{1e-9, 1e-3})
	copy(c.blocks[1][1].MaxAbs, []float32{1e9, 0})
	p, _ := openAndMeasure(t, c.save(t, 0, 0))
	if s := must(p.WidestTensor(t.Context())); s.Smallest.MaxAbs != 1e-9 || s.Largest.MaxAbs != 1e-3 {
		t.Errorf("got %+v to %+v", s.Smallest, s.Largest)
	}
}
