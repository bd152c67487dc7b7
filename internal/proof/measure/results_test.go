package measure

import (
	"math"
	"slices"
	"testing"
)

func TestTheWorstColumnIsNotOneThatIsSmallByChance(t *testing.T) {
	var typical Typical
	want := []float32{3, 4, 0, 0, 4, 3}
	c, nmse := typical.WorstColumn([]float32{3, 4, 1, 0, 4, 5}, want, 2, 1)
	if c != 2 || !(math.Abs(float64(nmse)-4.0/25) < 1e-12) {
		t.Errorf("got %g at %d", nmse, c)
	}
	_, nmse = typical.WorstColumn([]float32{1, 0}, []float32{0, 0}, 2, 1)
	if !(math.Abs(float64(nmse)-1.0/25) < 1e-12) {
		t.Errorf("a later batch of one gives %g", nmse)
	}
	c, nmse = typical.WorstColumn([]float32{9, 4, float32(math.NaN()), 0, 4, 3}, want, 2, 1)
	if c != 1 || nmse.Finite() {
		t.Errorf("a NaN gives %g at %d", nmse, c)
	}
}

func TestAPowerOfTwoIsRemovedAndAClampIsNot(t *testing.T) {
	want := []float32{1, -3, 131008, 0, 5}
	got := []float32{0.25, -0.75, 65504 / 4, 0, 1.25}
	RemovePowerOfTwo(got, want)
	if !slices.Equal(got, []float32{1, -3, 65504, 0, 5}) {
		t.Errorf("got %v", got)
	}
}
