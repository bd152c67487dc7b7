//go:build cgo

package llama

import (
	"context"
	"io"
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/stream"
	"github.com/rangeprof/rangeprof/profile"
)

// A Job is a run to record.
type Job struct {
	Options
	Prompts    []prompt.Prompt
	Reduce     Reduce
	KeepTokens bool
	NoText     bool
	Kinds      []profile.Kind // besides input, which is always recorded
	NoRepair   bool
	Shard      *profile.Shard // the share of the chunks to run; nil for all
	Control    bool           // repeat the run with no hook, and compare the logits
	LowestEdge float64        // see hook.RecorderOptions
	Extra      Extra          // may be nil
}

// Reduce says where a GPU's columns are reduced. Empty means ReduceInGraph where that pays, and
// otherwise ReduceOnDevice.
type Reduce string

// The ways to reduce, as --reduce spells them. The last two stop the engine at each site.
const (
	ReduceInGraph  Reduce = "graph"
	ReduceOnDevice Reduce = "device"
	ReduceOnHost   Reduce = "host"
)

// An Extra is more work for the process that records a run. Its type must be registered with encoding/gob.
type Extra interface {
	// Start returns observers, which are shown each node after the recorder has repaired it.
	Start(*Session) ([]hook.Observer, error)
	// Finish is called after the last chunk, with the session's hook.
	Finish(*hook.Hook) error
}

// Record runs the job in a child process, and seals what it reads into w. Run
// has the facts that need no engine. Progress, if set, is called at each change
// to them.
func Record(
	ctx context.Context, job Job, run profile.Run, w *profile.Writer, o child.Options, progress func(profile.Run),
) error {
	run.Kinds = profile.WithInput(job.Kinds)
	run.Images = job.Vision.describe(!job.NoText)
	run.Prompts = prompt.Describe(job.Prompts, !job.NoText)
	// CUDA cannot stop a graph that it spreads over streams, and one stream gives the same results.
	o.Env = append(slices.Clone(o.Env), "GGML_CUDA_GRAPH_OPT=0")
	sealed := false
	err := recordTask.Run(ctx, job, job.Child(o), func(r io.Reader) error {
		if err := stream.Receive(r, &run, progressWriter{w, progress}); err != nil {
			return err
		}
		sealed = true // while the child is still giving back its memory
		return w.Seal()
	})
	if sealed {
		return err
	}
	return stream.Finish(w, run, err)
}

// A progressWriter is a writer whose updates also go to a function.
type progressWriter struct {
	*profile.Writer
	progress func(profile.Run)
}

func (w progressWriter) Update(run profile.Run) error {
	if w.progress != nil {
		w.progress(run)
	}
	return w.Writer.Update(run)
}

var recordTask = child.Register("record", record)
