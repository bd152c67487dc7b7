//go:build cgo

package llama

import (
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/interpose"
)

// fewestBatches is the shortest run for which reducing in the graph pays. The first batch is reduced both ways.
const fewestBatches = 4

// reducesInGraph reports whether the job's reductions go into the engine's graph.
func (s *Session) reducesInGraph(job Job) bool {
	// Other observers read whole tensors, and these models run graphs that are no batch of their own.
	if job.Extra != nil || s.encoder != nil || !s.IsEncoder() && s.hasPooledHead() {
		return false
	}
	if slices.ContainsFunc(s.GPUs, func(d ggml.Device) bool { return !d.RunsOwnGraphs() }) {
		return false
	}
	if job.Reduce != "" {
		return job.Reduce == ReduceInGraph
	}
	// On the CPU, the host's own reduction is several times quicker than ggml's nodes.
	partlyOnCPU := s.loaded.GPULayers <= s.Files.Layers || len(s.loaded.Tensors) > 0 || s.options.CacheOnHost
	return len(s.GPUs) > 0 && !partlyOnCPU && s.plannedBatches() >= fewestBatches
}

func (s *Session) plannedBatches() (batches int) {
	cells, _ := s.largestPack()
	ubatch, _ := s.ubatch(cells)
	for _, p := range s.Packs {
		tokens, steps := 0, 0
		for _, c := range p {
			tokens += len(c.Lead) + len(c.Tokens)
			steps = max(steps, c.Generate)
		}
		batches += (tokens+ubatch-1)/ubatch + steps
	}
	return batches
}

func (r *recording) startInGraph() {
	r.inGraph = hook.NewInGraph(r.hook, r.recorder, r.context)
	r.inGraph.GaveUp = func(why error) {
		child.Notify("Going on with --reduce device, which is slower, since " + why.Error() + ".")
	}
	interpose.Allocate(r.inGraph.Allocate)
}

// runInGraph is runWithStops, but may return before the pack's last batch is recorded.
func (r *recording) runInGraph(pack Pack) error {
	if r.inGraph.Restart() {
		if err := r.dropGraph(); err != nil {
			return err
		}
	}
	p := Pass{Logits: r.control != nil}
	p.around = func(b hook.Batch, decode func() error) error {
		err := r.inGraph.Run(b, decode, func() error { return r.batchDone(pack, b) })
		if err == nil {
			r.control.saveHooked(b)
		}
		return err
	}
	if err := r.RunPack(slices.Clone(pack), p); err != nil {
		return err
	}
	err := r.inGraph.Then(func() error {
		r.packDone(pack)
		return nil
	})
	if err != nil || r.inGraph.IsBusy() { // a pack with a new fault ends with stops
		return err
	}
	return r.trace(pack)
}

// dropGraph runs one token unwatched, so that llama.cpp builds its next graph anew.
func (r *recording) dropGraph() error {
	r.context.ClearMemory()
	r.hook.Begin(hook.Batch{})
	return r.submit(ggml.Input{Tokens: r.Chunks[0].Tokens[:1]}, true)
}
