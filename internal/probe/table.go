package probe

import "iter"

// A Target names a multiplier that is probed.
type Target struct {
	Name        string // one of the engine's devices, or how our kernel narrows
	Description string // the hardware
	CPU         bool   // it is ggml's CPU backend
	WebGPU      bool   // it is our kernel
}

// A Table has a result for each item on each target.
type Table[Item, Result any] struct {
	Targets []Target
	Items   []Item
	Results [][]Result // by item, then by target
}

// Of yields one target's results.
func (t *Table[Item, Result]) Of(target int) iter.Seq2[Item, Result] {
	return func(yield func(Item, Result) bool) {
		for i, item := range t.Items {
			if !yield(item, t.Results[i][target]) {
				return
			}
		}
	}
}
