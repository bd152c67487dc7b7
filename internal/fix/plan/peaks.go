package plan

import (
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// Peaks are what a run saw of one expert of a matmul, or of all of a MUL_MAT. A
// profile has only each token's largest result, which does not tell which part to scale.
type Peaks struct {
	// LeastInput and Input are the least and the largest of the columns' maxima, zeros aside.
	LeastInput, Input float32
	// Rows has the largest result of each row, among the columns that reach
	// LargeResult. Others is the largest result in the rest.
	Rows   []float32
	Others float32
}

// LargeResult is far enough below f16's end that smaller results are seldom in a plan's way.
const LargeResult = 4096

// sumLen is how many inputs make a block sum.
const sumLen = 32

// Add takes in a column. Read gives its result, and is called only if that is large.
func (p *Peaks) Add(input, result float32, read func() []float32) {
	p.Input = max(p.Input, input)
	if input > 0 && (p.LeastInput == 0 || input < p.LeastInput) {
		p.LeastInput = input
	}
	if result < LargeResult {
		p.Others = max(p.Others, result)
		return
	}
	values := read()
	if p.Rows == nil {
		p.Rows = make([]float32, len(values))
	}
	for row, v := range values {
		p.Rows[row] = max(p.Rows[row], v, -v)
	}
}

func (p *Peaks) result(d division, r int) float32 {
	if p.Rows == nil {
		return p.Others
	}
	rows := p.Rows
	if d.cuts != nil {
		from, to := d.rows(r)
		rows = rows[from:to]
	}
	return max(p.Others, slices.Max(rows))
}

// rangeOf returns the least and the largest magnitude in the i'th part of an
// activation, or bounds on them. Either is 0 if there is none.
func (in *Input) rangeOf(a *profile.Activation, site *profile.Site, d division, i int) (least, most float64) {
	most = float64(a.Largest.MaxAbs)
	if a.Smallest != nil {
		least = float64(a.Smallest.MaxAbs)
	}
	experts := in.Peaks[site.Name]
	if len(experts) != d.experts || d.experts*d.ranges() == 1 {
		return least, most
	}
	peaks := &experts[i/d.ranges()]
	if peaks.Input == 0 && a.Kind != profile.Weight {
		// No token reached it, so it has nothing to mend. It may move no further out than the others.
		return max(least, profile.F16Min), min(most, profile.F16Max)
	}
	result := float64(peaks.result(d, i%d.ranges()))
	switch a.Kind {
	case profile.Input:
		return float64(peaks.LeastInput), float64(peaks.Input)
	case profile.BlockSum:
		return least, min(most, sumLen*float64(peaks.Input))
	case profile.Output:
		return least, result
	case profile.RunningSum:
		// Terms that cancel can be in any part. Otherwise the sums go with the results.
		if all := largestResult(experts); most < wantedRoom*all {
			return least, most * result / all
		}
	}
	return least, most
}

func largestResult(experts []Peaks) (largest float64) {
	for i := range experts {
		largest = max(largest, float64(experts[i].result(undivided, 0)))
	}
	return largest
}
