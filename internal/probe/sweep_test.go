package probe

import (
	"math"
	"slices"
	"testing"
)

func TestCompare(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(-1))
	for _, c := range []struct {
		got, want []float32
		outcome   Outcome
	}{
		{[]float32{3, 4.1}, []float32{3, 4}, Holds},  // 0.01/25 is 4e-4
		{[]float32{3, 4.12}, []float32{3, 4}, Wrong}, // 5.8e-4
		{[]float32{3, nan}, []float32{3, 4}, Nonfinite},
		{[]float32{3, nan}, []float32{3, nan}, Nonfinite},
		{[]float32{3, inf}, []float32{3, inf}, Nonfinite},
		{[]float32{3, 4}, []float32{3, nan}, Wrong},
		{[]float32{3, 4}, []float32{3, inf}, Wrong},
		{[]float32{0}, []float32{0}, Holds},
		{[]float32{1e-30}, []float32{0}, Wrong},
		{nil, nil, Failed},
	} {
		if s := Compare(c.got, c.want, DefaultLimit); s.Outcome != c.outcome {
			t.Errorf("%v against %v: got %+v, want %s", c.got, c.want, s, c.outcome)
		}
	}
}

func TestExactRoutesEachSlot(t *testing.T) {
	weights := []float32{1, 2, 10, 20, 100, 200} // three experts of one row
	p := &Matmul{Weights: &Weights{K: 2, Rows: 1, Experts: 3}, Tokens: 2, IDs: []int32{2, 0, 1, 2}}
	for _, c := range []struct {
		activation []float32
		want       []float64
	}{
		{[]float32{1, 1, 3, 0}, []float64{300, 3, 30, 300}},
		{[]float32{1, 1, 3, 0, 0, 1, -1, 0}, []float64{300, 3, 20, -100}},
	} {
		p.Activation = c.activation
		if !slices.Equal(p.Exact(weights), c.want) {
			t.Errorf("got %v, want %v", p.Exact(weights), c.want)
		}
	}
}

// activationOf returns what a multiplier is given for a case.
func activationOf(t *testing.T, a Activation, tokens int) (p *Matmul) {
	t.Helper()
	cases := must(Cases([]Kernel{{Op: MulMat, Tokens: tokens, K: 128, Rows: 1}}, []Activation{a}))(t)
	must(newSource().Sweep(cases[0]))(t)(Target{}, multiplierFunc(func(given *Matmul) ([]float32, error) {
		p = given
		return nil, ErrUnsupported
	}))
	return p
}

func TestLargePattern(t *testing.T) {
	want := map[int]float32{0: 9.1e4, 64: -9.1e4, 4 * 128: 9.1e4, 4*128 + 64: -9.1e4}
	for i, v := range activationOf(t, Activation{Pattern: Large, Magnitude: 9.1e4}, 6).Activation {
		if large, ok := want[i]; ok && v != large || !ok && !(v >= -1 && v <= 1) {
			t.Errorf("element %d is %v", i, v)
		}
	}
}

func TestMeasuredColumnsHaveTheirMaximumAndRMS(t *testing.T) {
	const length, peak = 3000, 91000
	for _, rms := range []float64{peak / math.Sqrt(length), 2000, 30000, 70000, peak} {
		p := activationOf(t, Activation{Pattern: Measured, Magnitude: peak, RMS: rms, Length: length}, 2)
		for column := range slices.Chunk(p.Activation, length) {
			maxAbs := max(slices.Max(column), -slices.Min(column))
			got := math.Sqrt(dot(column, column) / length)
			if p.K != length || maxAbs != peak || !(math.Abs(got/rms-1) < 0.03) {
				t.Errorf("rms %v: got k %d, max_abs %v, rms %v", rms, p.K, maxAbs, got)
			}
		}
	}
}
