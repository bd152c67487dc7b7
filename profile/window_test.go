package profile

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/x448/float16"
)

func TestParsePrescale(t *testing.T) {
	for _, text := range []string{"2^-6", "1/64", "0.015625", " 1 / 64 ", "1.5625e-2", "0x1p-6"} {
		w, err := ParsePrescale(text)
		if err != nil || w != (Window{Prescale: 0.015625, Low: 0.00390625, High: 4192256}) {
			t.Errorf("%q gave %v and %v", text, w, err)
		}
	}
	for _, text := range []string{
		"", "0", "-0.5", "0.0156", "1/60", "1/0", "0/0", "2^", "2^-6.5", "2^-127", "2^9999", "3^2", "NaN", "inf",
		"0,015625",
	} {
		if w, err := ParsePrescale(text); err == nil {
			t.Errorf("%q gave %v", text, w)
		}
	}
}

func TestParseWindow(t *testing.T) {
	for text, want := range map[string]Window{
		"2^-8, 4192256": {Low: 0.00390625, High: 4192256}, "0,1e3": {High: 1000},
	} {
		if w, err := ParseWindow(text); err != nil || w != want {
			t.Errorf("%q gave %v and %v", text, w, err)
		}
	}
	for _, text := range []string{"", "1", "1,", "2,1", "1,1", "-1,1", "0,NaN", "0,inf", "0,1/0", "0,5,100"} {
		if w, err := ParseWindow(text); err == nil {
			t.Errorf("%q gave %v", text, w)
		}
	}
}

func TestNMSEPredictsRealRounding(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for _, scale := range []float64{1e-3, 1e-4, 1e-5, 1e-8} {
		const n = 4096
		var noise, signal float64
		for range n {
			v := (2*r.Float64() - 1) * scale
			e := float64(float16.Fromfloat32(float32(v/64)).Float32())*64 - v
			noise += e * e
			signal += v * v
		}
		if got := Prescaled(-6).NMSE(float32(math.Sqrt(signal / n))); !(math.Abs(got/(noise/signal)-1) < 0.1) {
			t.Errorf("at %g: predicted %g, and f16 gives %g", scale, got, noise/signal)
		}
	}
}

func TestNMSEPredictsRoundingToF8(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 8))
	for _, scale := range []float64{10, 0.1, 0.01, 0.001} {
		const n = 4096
		var noise, signal float64
		for range n {
			v := r.ExpFloat64() * scale
			step := math.Ldexp(1, max(math.Ilogb(v), -6)-3) // three bits after the point, and a least exponent of -6
			e := math.RoundToEven(v/step)*step - v
			noise += e * e
			signal += v * v
		}
		got := WindowOf("f8_e4m3", 0).NMSE(float32(math.Sqrt(signal / n)))
		// Around the smallest normal value, the two costs that are added overlap.
		if ratio := got / (noise / signal); !(ratio > 0.9 && ratio < 1.35) {
			t.Errorf("at %g: predicted %g, and f8_e4m3 gives %g", scale, got, noise/signal)
		}
	}
}
