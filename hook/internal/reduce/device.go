//go:build cgo

package reduce

import (
	"github.com/rangeprof/rangeprof/hook/internal/scratch"
)

// tensorsPerSlice is more than addSlice ever makes.
const tensorsPerSlice = 48

// A pair is a device's figures for a run of columns.
type pair struct {
	maxAbs, squares []float32
}

// A deviceResult is what a device computed for the job's columns from first on.
type deviceResult struct {
	job    *Job
	first  int
	values pair
	means  pair // of the blocks, if the job wants sums
}

// reduceOn reduces with a graph on the tensors' own device. It calls found with results
// that together cover the jobs, and returns the jobs that the device cannot do.
func (r *Reducer) reduceOn(workspace *scratch.Workspace, jobs []*Job, found func(deviceResult)) ([]*Job, error) {
	var refused []*Job
	var pending []slice
	flush := func() error {
		if err := workspace.Compute(); err != nil {
			return err
		}
		for _, s := range pending {
			for _, a := range s.results(workspace.Result) {
				if r.alterResult != nil {
					r.alterResult(a)
				}
				found(a)
			}
		}
		pending = pending[:0]
		workspace.Reset()
		return nil
	}
	workspace.Reset()
	for _, t := range tasksOf(jobs) {
		for first, n := range t.slices {
			if !workspace.HasRoom(tensorsPerSlice, t.resultBytes(n)) {
				if err := flush(); err != nil {
					return nil, err
				}
			}
			step := workspace.Step()
			s := t.addSlice(step.Nodes(), first, n)
			if step.Commit() != nil {
				refused = append(refused, t.jobs()...)
				break
			}
			pending = append(pending, s)
		}
	}
	return refused, flush()
}
