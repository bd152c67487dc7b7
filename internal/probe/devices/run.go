//go:build cgo

package devices

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"slices"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/probe"
)

// A Setup says which targets are probed.
type Setup struct {
	// Engine is nil to leave ggml out.
	Engine *llama.Engine
	// Devices names the engine's; none is the CPU. Without names they are every
	// GPU, and the CPU if there is no GPU or WithCPU is set.
	Devices []string
	WithCPU bool
	Threads int // 0 for every core

	// Narrowings are the ways to run our kernel. Without any, no adapter is opened.
	Narrowings []Narrowing
	Adapter    string // part of its name, or empty for the fastest

	Limit float64 // the NMSE above which a result is wrong
}

// Options are for the parent's side of a run.
type Options struct {
	child.Options
	Progress func(done, total int64) // may be nil
}

// A Probe is a kind of trial that can be run.
type Probe[Item, Result any] struct {
	task   child.Task[request[Item]]
	failed func(probe.Score) Result
}

// The probes.
var (
	Search = register("probe search", (*probe.Source).Search, func(s probe.Score) probe.Window {
		return probe.Window{Score: s}
	})
	Sweep  = register("probe sweep", (*probe.Source).Sweep, func(s probe.Score) probe.Score { return s })
	Replay = register("probe replay", (*probe.Source).Replay, func(s probe.Score) probe.Score { return s })
)

// A request is answered with the targets, and then with a result for each
// item on each of them, less the first Done.
type request[Item any] struct {
	Setup
	Items []Item
	Done  int
}

func register[Item, Result any](
	name string,
	prepare func(*probe.Source, Item) (probe.Trial[Result], error),
	failed func(probe.Score) Result,
) Probe[Item, Result] {
	return Probe[Item, Result]{failed: failed, task: child.Register(name, func(r request[Item], w io.Writer) error {
		all, err := open(r.Setup)
		if err != nil {
			return err
		}
		out := gob.NewEncoder(w)
		n := len(all.list)
		if err := out.Encode(all.list); err != nil {
			return err
		}
		var trial probe.Trial[Result]
		for step := r.Done; step < len(r.Items)*n; step++ {
			if step == r.Done || step%n == 0 {
				trial, err = prepare(&all.source, r.Items[step/n])
			}
			var result Result
			if err == nil {
				result = trial(all.list[step%n], all.multipliers[step%n])
			} else {
				result = failed(probe.ScoreOfError(err))
			}
			if err := out.Encode(result); err != nil {
				return err
			}
		}
		return nil
	})}
}

// Run runs every item on every target.
func (p Probe[Item, Result]) Run(
	ctx context.Context, s Setup, items []Item, o Options,
) (*probe.Table[Item, Result], error) {
	if s.Engine != nil {
		o.Options = s.Engine.Child(o.Options)
	}
	t := &probe.Table[Item, Result]{Items: items}
	var results []Result
	for t.Targets == nil || len(results) < len(items)*len(t.Targets) {
		started := false
		err := p.task.Run(ctx, request[Item]{s, items, len(results)}, o.Options, func(r io.Reader) error {
			in := gob.NewDecoder(r)
			var list []probe.Target
			if err := in.Decode(&list); err != nil {
				return err
			}
			if t.Targets != nil && !slices.Equal(list, t.Targets) {
				return errors.New("the devices changed after a crash; run again with --verbose")
			}
			t.Targets = list
			started = true
			return receive(in, &results, len(items)*len(list), o.Progress)
		})
		if _, crashed := errors.AsType[*child.Failure](err); crashed && started {
			results = append(results, p.failed(probe.ScoreOfError(err)))
		} else if err != nil {
			return nil, err
		}
	}
	t.Results = slices.Collect(slices.Chunk(results, len(t.Targets)))
	return t, nil
}

func receive[Result any](in *gob.Decoder, results *[]Result, total int, progress func(done, total int64)) error {
	for len(*results) < total {
		if progress != nil {
			progress(int64(len(*results)), int64(total))
		}
		var result Result
		if err := in.Decode(&result); err != nil {
			return err
		}
		*results = append(*results, result)
	}
	return nil
}
