package words

import (
	"flag"
	"math"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/rangeprof/rangeprof/profile"
)

func TestFigures(t *testing.T) {
	windows := []profile.Window{profile.Prescaled(0), profile.Prescaled(-6)}
	for v, want := range map[float32]string{
		0.0244: "0.0244", 0.33: "0.330", 26: "26.0", 207.4: "207", 999.9: "1000",
		91161: "91161", 5e6: "5.00e6", 2e-4: "2.00e-4",
		65504: "65504", 65504.004: "65504.004", 4192256: "4.19e6", 4192256.25: "4.1923e6",
		0x1p-14: "6.104e-5", 0.003906: "0.003906",
	} {
		if got := Figure(v, windows); got != want {
			t.Errorf("figure(%v) = %s, want %s", v, got, want)
		}
	}
}

func TestFiguresStayOnTheirSideOfAnEdge(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		w := profile.Prescaled(rapid.IntRange(-20, 20).Draw(t, "exponent"))
		edge := rapid.SampledFrom([]float64{w.Low, w.High}).Draw(t, "edge")
		v := math.Float32frombits(math.Float32bits(float32(edge)) +
			uint32(rapid.Int32Range(-1e5, 1e5).Draw(t, "steps")))
		shown, err := strconv.ParseFloat(Figure(v, []profile.Window{w}), 64)
		if err != nil || (shown < w.Low) != (float64(v) < w.Low) || (shown > w.High) != (float64(v) > w.High) {
			t.Fatalf("%v is shown as %v beside the edge %v (%v)", v, shown, edge, err)
		}
	})
}
