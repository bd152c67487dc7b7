package measure

import (
	"sync"
	"sync/atomic"
)

// valuesPerThread is how many values make it worth waking another thread: about 50 µs of work.
const valuesPerThread = 1 << 16

// Parallel calls do for each of n items of size values, on up to so many threads.
func Parallel(threads, n, size int, do func(i int)) {
	step := max(1, valuesPerThread/max(1, size))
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
