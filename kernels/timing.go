package kernels

import (
	"slices"
	"time"

	"github.com/rangeprof/rangeprof/internal/gpu"
)

// DeviceTime returns how long the adapter spends on a matmul's passes, without
// the copies to and from the host. It is the time that running them `repeats`
// more times adds, divided by that number.
func (w *Weights) DeviceTime(x Activations, n Narrowing, repeats int) (time.Duration, error) {
	t := &timer{Device: w.adapter.device, repeats: repeats}
	w.adapter.device = t
	defer func() { w.adapter.device = t.Device }()
	_, err := w.Multiply(nil, x, n)
	return t.added / time.Duration(repeats), err
}

type timer struct {
	gpu.Device
	repeats int
	added   time.Duration
}

func (t *timer) Run(passes []gpu.Pass, _ func([]byte)) error {
	var took [3]time.Duration
	// The first run compiles and allocates.
	for i, times := range []int{1, 1, 1 + t.repeats} {
		start := time.Now()
		if err := t.Device.Run(slices.Repeat(passes, times), func([]byte) {}); err != nil {
			return err
		}
		took[i] = time.Since(start)
	}
	t.added += took[2] - took[1]
	return nil
}
