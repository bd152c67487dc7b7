package measure

import (
	"math"
	"slices"
	"testing"
)

func TestTheWorstColumnIsNotOneThatIsSmallByChance(t *testing.T) {
	want := []float32{3, 4, 0, 0, 4, 3}
	if c, nmse := WorstColumn([]float32{3, 4, 1, 0, 4, 5}, want, 2, 1); c != 2 || nmse != 4.0/25 {
		t.Errorf("got %g at %d", nmse, c)
	}
	if c, nmse := WorstColumn([]float32{9, 4, float32(math.NaN()), 0, 4, 3}, want, 2, 1); c != 1 || nmse.Within(1e300) {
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
