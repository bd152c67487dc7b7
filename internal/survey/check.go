package survey

import (
	"fmt"
	"math"

	"github.com/rangeprof/rangeprof/internal/gpu"
	"github.com/rangeprof/rangeprof/internal/survey/result"
)

// A check compares a kernel's result with what it should be.
type check interface {
	evaluate(gpu.Device) (result.Check, error)
}

// An exactCheck compares bits. Any NaN equals any other.
type exactCheck struct {
	name string
	run  kernel
	want []float32
	// baseline, if set, gives want, and then no NaN is right.
	baseline kernel
	// signedZeros is for integer arithmetic. WGSL's own may lose a zero's sign.
	signedZeros bool
}

func (c exactCheck) evaluate(d gpu.Device) (result.Check, error) {
	got, err := c.run(d)
	if err == nil && c.baseline != nil {
		c.want, err = c.baseline(d)
	}
	if err != nil {
		return result.Check{}, fmt.Errorf("%s: %w", c.name, err)
	}
	compare := func(i int) (float64, bool) { return float64(c.want[i]), c.same(got[i], c.want[i]) }
	return countWrong(c.name, got, len(c.want), compare), nil
}

func (c exactCheck) same(got, want float32) bool {
	if c.baseline != nil {
		return got == want
	}
	bothNaN := math.IsNaN(float64(got)) && math.IsNaN(float64(want))
	return math.Float32bits(got) == math.Float32bits(want) || bothNaN || got == want && !c.signedZeros
}

// A closeCheck compares each value's error, as a part of its scale, with a tolerance.
type closeCheck struct {
	name        string
	run         kernel
	want, scale []float64
	tolerance   float64
}

// maxTolerance bounds a tolerance, however inexact the adapter's built-ins are.
// It is about twenty times the 2^-11 that WGSL allows a sine.
const maxTolerance = 0.01

func (c closeCheck) evaluate(d gpu.Device) (result.Check, error) {
	got, err := c.run(d)
	if err != nil {
		return result.Check{}, fmt.Errorf("%s: %w", c.name, err)
	}
	tolerance := min(c.tolerance, maxTolerance)
	var worst float64
	checked := countWrong(c.name, got, len(c.want), func(i int) (float64, bool) {
		off := math.Abs(float64(got[i])-c.want[i]) / math.Abs(c.scale[i])
		worst = max(worst, off)
		return c.want[i], off <= tolerance
	})
	checked.Approximate = true
	checked.Error = result.Figure(worst)
	checked.Tolerance = result.Figure(tolerance)
	return checked, nil
}

// countWrong counts the values that are not right.
func countWrong(name string, got []float32, values int, compare func(i int) (want float64, right bool)) result.Check {
	c := result.Check{Name: name, Values: values}
	for i := range values {
		want, right := compare(i)
		if right {
			continue
		}
		c.Wrong++
		if c.Wrong == 1 {
			c.First = fmt.Sprintf("value %d is %.9g, not %.9g", i, got[i], want)
		}
	}
	return c
}
