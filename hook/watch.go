//go:build cgo

package hook

import (
	"slices"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
)

// Watch stops the engine after the node has run, and calls f.
func (n *Node) Watch(f func() error) { n.watchers = append(n.watchers, f) }

// watchFirst is Watch for a function that must run before those given so far.
func (n *Node) watchFirst(f func() error) { n.watchers = slices.Insert(n.watchers, 0, f) }

// measure returns a job that is done by the time that the node's watchers run.
// All of a node's jobs share one trip to the device.
func (n *Node) measure(t *ggml.Tensor) *reduce.Job {
	for _, j := range n.jobs {
		if j.Tensor == t && j.Mask == nil {
			return j
		}
	}
	n.jobs = append(n.jobs, reduce.NewJob(t))
	return n.jobs[len(n.jobs)-1]
}

// measureInput is measure for a matmul's activation. The job is done by the time that the
// first matmul that reads it has run.
func (n *Node) measureInput() *reduce.Job {
	first := n.firstReader
	if first.inputs != nil {
		return first.inputs
	}
	stop := first
	// Flash attention's result is measured by heads, and one reduction can serve for both.
	made := n.graph.producer(first.Src[1])
	if first.mayBeSkipped || made != nil && made.Op() == "FLASH_ATTN_EXT" && len(made.watchers) > 0 {
		stop = made
	}
	first.inputs = stop.measure(first.Src[1])
	return first.inputs
}

// runJobs does the node's jobs, or does them again.
func (n *Node) runJobs() {
	if h := n.graph.hook; !n.IsFrozen() {
		h.reducer.Run(n.jobs...)
	} else if err := h.reducer.Finish(h.extended.reductions, n.jobs...); err != nil {
		panic(err) // as when values were not kept, from any depth
	}
	n.stale = false
	for _, j := range n.jobs {
		n.remeasure(j)
	}
}

func (n *Node) runWatchers() error {
	n.runJobs()
	for _, watch := range n.watchers {
		if err := watch(); err != nil {
			return err
		}
		if n.stale {
			n.runJobs()
		}
	}
	n.watchers, n.jobs = nil, nil
	return nil
}
