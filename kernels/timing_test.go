//go:build cgo

package kernels

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangeprof/rangeprof/internal/gpu"
)

// slow takes a second to copy, and a millisecond for each pass.
type slow struct{ gpu.Device }

func (slow) Run(passes []gpu.Pass, _ func([]byte)) error {
	time.Sleep(time.Second + time.Duration(len(passes))*time.Millisecond)
	return nil
}

func TestDeviceTimeLeavesOutTheCopies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // where the clock is not a real one
		w := must(On(slow{shared.device}, Options{Memory: 1}).Upload(Floats([]float32{1}, 1, 1, 1)))
		got := must(w.DeviceTime(Activations{Values: []float32{1}}, Narrowing{}, 5))
		if got != 3*time.Millisecond {
			t.Errorf("three passes took %v", got)
		}
	})
}
