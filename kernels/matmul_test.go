//go:build cgo

package kernels

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// whole returns whole numbers up to a limit, whose sums f32 holds exactly.
func whole(r *rand.Rand, n, limit int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(r.IntN(2*limit+1) - limit)
	}
	return values
}

func TestMatmulsByHand(t *testing.T) {
	experts := Floats([]float32{1, 0, 0, 1, 1, 1, 10, 0, 0, 10, 10, 10}, 2, 3, 2)
	ones := Floats(slices.Repeat([]float32{1}, 32), 32, 1, 1)
	cancelling := make([]float32, 32) // the first step overflows an f16 sum
	cancelling[0] = 40000
	cancelling[1] = 40000
	cancelling[16] = -40000
	for name, c := range map[string]struct {
		m    Matrix
		x    Activations
		n    Narrowing
		want []float32
	}{
		"MUL_MAT": {
			Floats([]float32{1, 2, 3, 4, 5, 6}, 2, 3, 0), Activations{Values: []float32{1, 10, 100, 0}},
			Narrowing{}, []float32{21, 43, 65, 100, 300, 500},
		},
		"no columns": {experts, Activations{}, Narrowing{}, nil},
		"one column": {
			experts, Activations{[]float32{1, 2}, []int32{1, 0}, 2}, Narrowing{}, []float32{10, 20, 30, 1, 2, 3},
		},
		"slots wrap": {
			experts, Activations{[]float32{1, 2, 3, 4}, []int32{0, 1, 1}, 3},
			Narrowing{}, []float32{1, 2, 3, 30, 40, 70, 10, 20, 30},
		},
		"two tokens": {
			experts, Activations{[]float32{1, 2, 3, 4}, []int32{1, 0}, 1}, Narrowing{}, []float32{10, 20, 30, 3, 4, 7},
		},
		"f32 sum": {ones, Activations{Values: cancelling}, Narrowing{Scale: Fixed}, []float32{40000}},
		"f16 sum": {ones, Activations{Values: cancelling}, Narrowing{Scale: Fixed, HalfSum: true}, []float32{inf}},
		"clamped sum": {
			ones, Activations{Values: cancelling}, Narrowing{Scale: Fixed, HalfSum: true, Clamp: true},
			[]float32{25504},
		},
		"a scaled sum": {
			ones, Activations{Values: cancelling}, Narrowing{Scale: Fixed, HalfSum: true, Prescale: 0.5},
			[]float32{40000},
		},
	} {
		wantSame(t, name+" on the adapter", multiply(shared, c.m, c.x, c.n), c.want)
		wantSame(t, name+" on the host", must(Reference(c.m, c.x, c.n)), c.want)
	}
}

func TestEveryTilingBelowOnAndOffItsSize(t *testing.T) {
	r := seeded()
	for _, n := range []Narrowing{{Scale: Fixed, Prescale: 0x1p-6}, {Scale: Fixed, Prescale: 0x1p-6, HalfSum: true}} {
		for _, columns := range []int{1, 7, 8, 9, 31, 32, 33, 127, 128, 129} {
			for _, shape := range [][2]int{{1, 1}, {15, 127}, {16, 128}, {17, 129}, {100, 300}} {
				k := shape[0]
				rows := shape[1]
				m := Floats(whole(r, k*rows, 3), k, rows, 1)
				x := Activations{Values: whole(r, k*columns, 9000)}
				name := fmt.Sprintf("%+v, k %d, %d rows, %d columns", n, k, rows, columns)
				wantSame(t, name, multiply(shared, m, x, n), must(Reference(m, x, n)))
			}
		}
	}
}

// Small limits cut the weights between and within experts, and the tokens into batches.
func TestPiecesAndStreamingChangeNothing(t *testing.T) {
	r := seeded()
	for range 150 {
		k := 1 + r.IntN(40)
		rows := 1 + r.IntN(60)
		experts := 1 + r.IntN(6)
		tokens := 1 + r.IntN(50)
		slots := 1 + r.IntN(4)
		m := Floats(whole(r, k*rows*experts, 3), k, rows, experts)
		x := Activations{Values: whole(r, k*tokens*(1+r.IntN(slots)), 9000), Slots: slots}
		x.Values[r.IntN(len(x.Values))] = 40000 // only one batch has the tensor's maximum
		for range tokens * slots {
			x.Experts = append(x.Experts, r.Int32N(int32(experts)))
		}
		// At this prescale, the scale decides how many bits a value keeps.
		n := Narrowing{Scale: TensorMax + Scale(r.IntN(2)), Prescale: 0x1p-32}
		memory := 1 + r.IntN(2*len(m.Data))
		a := On(shared.device, Options{Memory: memory})
		a.maxBuffer = 1024 << r.IntN(6)

		w, want := must(a.Upload(m)), must(Reference(m, x, n))
		name := fmt.Sprintf("%d experts of %d by %d in %d pieces, %d tokens", experts, rows, k, len(w.pieces), tokens)
		if w.Resident() > memory || memory >= len(m.Data) && w.Resident() != len(m.Data) {
			t.Fatalf("%s: %d of %d bytes are resident, with room for %d", name, w.Resident(), len(m.Data), memory)
		}
		got := must(w.Multiply(nil, x, n))
		wantSame(t, name, got, want)
		wantSame(t, name+", dequantized", must(w.Dequantize()), must(m.Dequantize()))
		w.Release()
		if a.free != memory {
			t.Fatalf("%s: %d of %d bytes are free again", name, a.free, memory)
		}
		clear(got)
		wantSame(t, name+", released", must(w.Multiply(got, x, n)), want)
	}
}

func TestEveryTypeOfWeightWithExpertsAndInPieces(t *testing.T) {
	const k, rows, experts = 256, 7, 3
	r := seeded()
	a := On(shared.device, Options{})
	a.maxBuffer = 3 * 4 * k // three rows, which in some types end within a word
	x := Activations{uniform(r, 3*k, 9.1e4), []int32{2, 0, 1, 2, 0, 1}, 2}
	n := Narrowing{Scale: Fixed, Prescale: 0x1p-6}
	for _, typ := range Types() {
		m := Matrix{Type: typ, K: k, Rows: rows, Experts: experts}
		for range must(typ.Size([]int64{k, rows, experts})) {
			m.Data = append(m.Data, byte(r.Uint32())&^0x40) // so that every float is below 2
		}
		if got := nmse(multiply(a, m, x, n), must(Reference(m, x, n))); !(got < 1e-11) {
			t.Errorf("%s: the NMSE is %g", typ, got)
		}
	}
}

func TestResidentWeightsAreNotSentAgain(t *testing.T) {
	values := []float32{3}
	w := must(shared.Upload(Floats(values, 1, 1, 1)))
	defer w.Release()
	values[0] = 0
	wantSame(t, "result", must(w.Multiply(nil, Activations{Values: []float32{2}}, Narrowing{})), []float32{6})
}

func TestAtTheRealLimits(t *testing.T) {
	r := seeded()
	// The longest row; more rows, and more columns, than one dispatch has workgroups.
	for _, shape := range [][3]int{{maxK, 2, 1}, {16, 70000, 2}, {16, 2, 70000}} {
		m := Floats(whole(r, shape[0]*shape[1], 2), shape[0], shape[1], 1)
		x := Activations{Values: whole(r, shape[0]*shape[2], 9)}
		wantSame(t, fmt.Sprint(shape), multiply(shared, m, x, Narrowing{}), must(Reference(m, x, Narrowing{})))
	}
}

// Rounding to steps of s adds a variance of s²/12, and values uniform in ±a have
// one of a²/3. Between 1/2 and 1, s is 2^-11; each binade below adds an eighth as much.
func TestErrorIsThatOfRounding(t *testing.T) {
	const k, rows, tokens = 4096, 64, 22
	r := seeded()
	m := Floats(uniform(r, k*rows, 1), k, rows, 1)
	normal := 0x1p-22 / 12 * 0.5 * 8 / 7 * 3
	subnormal := func(prescale, a float64) float64 { s := 0x1p-24 / prescale; return s * s / (4 * a * a) }
	for _, c := range []struct {
		magnitude float64
		n         Narrowing
		want      float64
	}{
		{1, Narrowing{Scale: Fixed}, normal},
		{1e-5, Narrowing{Scale: Fixed}, subnormal(1, 1e-5)},
		{1e-4, Narrowing{Scale: Fixed, Prescale: 0x1p-6}, subnormal(0x1p-6, 1e-4)},
		{0x1p20, Narrowing{Scale: Fixed, Prescale: 0x1p-6}, normal},
		{0x1p-40, Narrowing{Scale: ColumnMax}, normal},
		{0x1p40, Narrowing{Scale: TensorMax}, normal},
	} {
		x := Activations{Values: uniform(r, k*tokens, c.magnitude)}
		got := nmse(multiply(shared, m, x, c.n), must(Reference(m, x, Narrowing{})))
		if !(math.Abs(got/c.want-1) < 0.15) {
			t.Errorf("%+v at %g: the NMSE is %.3g, want %.3g", c.n, c.magnitude, got, c.want)
		}
	}
}

func TestAPrescaleInsideBothWindowsChangesNoBit(t *testing.T) {
	const k, rows, columns = 70, 9, 5
	r := seeded()
	m := Floats(uniform(r, k*rows, 1), k, rows, 1)
	for exponent := -20; exponent <= 20; exponent++ {
		prescale := math.Ldexp(1, exponent)
		low := 0x1p-14 / min(prescale, 1)
		high := float64(f16Max) / max(prescale, 1)
		x := Activations{Values: []float32{float32(low), float32(high)}}
		for len(x.Values) < k*columns {
			x.Values = append(x.Values, float32(low*math.Pow(high/low, r.Float64())))
		}
		got := multiply(shared, m, x, Narrowing{Scale: Fixed, Prescale: prescale})
		want := multiply(shared, m, x, Narrowing{Scale: Fixed})
		wantSame(t, fmt.Sprint("2^", exponent), got, want)
	}
}

func TestNonfiniteStaysSoAndInItsColumn(t *testing.T) {
	const k, rows = 21, 3
	r := seeded()
	m := Floats(uniform(r, k*rows, 0.01), k, rows, 1)
	x := Activations{Values: uniform(r, 6*k, 1)}
	x.Values[k], x.Values[4*k-1], x.Values[5*k+3] = nan, inf, -inf // in the odd columns
	for i := range 16 {
		n := Narrowing{Scale: Scale(i / 4), Clamp: i&1 != 0, HalfSum: i&2 != 0}
		for j, v := range multiply(shared, m, x, n) {
			if finite := math.Abs(float64(v)) <= math.MaxFloat32; finite != (j/rows%2 == 0) {
				t.Fatalf("%+v: column %d has %g", n, j/rows, v)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	good := Floats(make([]float32, 8), 2, 2, 2)
	column := []float32{1, 2}
	valid := Activations{column, []int32{0}, 1}
	for want, c := range map[string]struct {
		m Matrix
		x Activations
		n Narrowing
	}{
		"do not read q4_1":        {m: Matrix{Type: gguf.Q4_1, K: 32, Rows: 1, Data: make([]byte, 20)}},
		"blocks of 32":            {m: Matrix{Type: gguf.Q8_0, K: 33, Rows: 1}},
		"are empty":               {m: Matrix{K: 2}},
		"absurd":                  {m: Matrix{K: -2, Rows: 1}},
		"exceed the limit":        {m: Matrix{K: maxK + 1, Rows: 1}},
		"take 16 bytes, not 12":   {m: Floats(make([]float32, 3), 2, 2, 1)},
		"columns of 2":            {m: good, x: Activations{Values: column[:1]}},
		"choose none":             {m: good, x: Activations{Values: column}},
		"tokens of 0 slots":       {m: good, x: Activations{column, []int32{0}, 0}},
		"divide among 2 tokens":   {m: good, x: Activations{column, []int32{0, 0}, 1}},
		"chooses expert 2":        {m: good, x: Activations{column, []int32{2}, 1}},
		"chooses expert -1":       {m: good, x: Activations{column, []int32{-1}, 1}},
		"0.1 is not a power":      {good, valid, Narrowing{Scale: Fixed, Prescale: 0.1}},
		"NaN is not a power":      {good, valid, Narrowing{Scale: Fixed, Prescale: math.NaN()}},
		"-2 is not a power":       {good, valid, Narrowing{Scale: Fixed, Prescale: -2}},
		"from 2^-126 to 2^100":    {good, valid, Narrowing{Scale: Fixed, Prescale: 0x1p101}},
		"needs a Scale that narr": {good, valid, Narrowing{Prescale: 0.5}},
		"is not a Scale":          {good, valid, Narrowing{Scale: 9}},
	} {
		w, err := shared.Upload(c.m)
		if err == nil {
			_, err = w.Multiply(nil, c.x, c.n)
			w.Release()
		}
		_, hostErr := Reference(c.m, c.x, c.n)
		if err == nil || hostErr == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v and %v, want %q", err, hostErr, want)
		}
	}
}
