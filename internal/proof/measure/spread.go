// Package measure has the arithmetic that every proof shares: how far logits are
// from a base's, and how far a product's columns are from the reference's.
//
// Nothing here steps over a NaN. A figure that one went into is NaN, and
// [Figure.Within] is false for it.
package measure

import (
	"encoding/json"
	"math"
	"sync"
	"sync/atomic"
)

// A Figure is a measured number. In JSON it is null unless it is finite.
type Figure float64

// Within reports whether the figure is a number, and at most limit.
func (f Figure) Within(limit float64) bool { return float64(f) <= limit }

// Finite reports whether the figure is neither NaN nor inf.
func (f Figure) Finite() bool { return math.Abs(float64(f)) <= math.MaxFloat64 }

// MarshalJSON implements [json.Marshaler].
func (f Figure) MarshalJSON() ([]byte, error) {
	if !f.Finite() {
		return []byte("null"), nil
	}
	return json.Marshal(float64(f))
}

// share is how many values make it worth waking another thread: about 50 µs of work.
const share = 1 << 16

// Spread calls do for each of n items of size values, on up to so many threads.
func Spread(threads, n, size int, do func(i int)) {
	step := max(1, share/max(1, size))
	var next atomic.Int64
	work := func() {
		for {
			end := int(next.Add(int64(step)))
			if end-step >= n {
				return
			}
			for i := end - step; i < min(end, n); i++ {
				do(i)
			}
		}
	}
	var wg sync.WaitGroup
	for range min(threads, n/step) - 1 {
		wg.Go(work)
	}
	work()
	wg.Wait()
}
