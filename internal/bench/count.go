//go:build linux && cgo

package main

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

// A count is what backends were given for one batch.
type count struct{ graphs, bytes float64 }

// benchCount counts on lavapipe what the hook gives a GPU to do for each batch. Lavapipe would take hours over
// the whole of 4B, so the bytes are counted at two depths and two widths of batch. They are linear in each.
func benchCount(ctx context.Context, b *bench) error {
	const layers, tokens, fewTokens = 36, 2048, 16
	engine, err := testenv.FetchEngine(ctx, testenv.Pinned)
	if err != nil {
		return err
	}
	env, err := testenv.FetchLavapipe(ctx)
	if err != nil {
		return err
	}
	c := counter{b, llama.EngineOf(engine), append(env, countVariable+"=1")}
	deep := synth.Demo()
	deep.Plants = nil
	deep.Layers = layers
	graphs, err := c.ways(ctx, deep, fewTokens)
	if err != nil {
		return err
	}
	var sampled [2][2][]count // by layers, and then by tokens
	for depth := range sampled {
		spec := synth.Bench4B()
		spec.Layers = 1 + depth
		for width := range sampled[depth] {
			if sampled[depth][width], err = c.ways(ctx, spec, (1+width)*fewTokens); err != nil {
				return err
			}
		}
	}
	fmt.Printf("\nfor each batch, on lavapipe   graphs, %d layers   GB that the hook moves, 4B at batch %d\n",
		layers, tokens)
	extend := func(one, two float64, to int) float64 { return one + (two-one)*float64(to-1) }
	for i, way := range countedWays[1:] {
		added := func(depth, width int) float64 {
			return sampled[depth][width][i+1].bytes - sampled[depth][width][0].bytes
		}
		wide := func(depth int) float64 { return extend(added(depth, 0), added(depth, 1), tokens/fewTokens) }
		fmt.Printf("%-29s %-19.0f %.1f\n", "--reduce "+way, graphs[i+1].graphs, extend(wide(0), wide(1), layers)/1e9)
	}
	return nil
}

// countedWays starts with a run that has no hook.
var countedWays = []llama.Reduce{"", llama.ReduceInGraph, llama.ReduceOnDevice}

type counter struct {
	*bench
	engine llama.Engine
	env    []string
}

// ways returns the count of each of the countedWays for a late batch of so many tokens.
func (c counter) ways(ctx context.Context, spec synth.Spec, tokens int) (all []count, err error) {
	const batches = 3 // the first is reduced both ways, and the last is not counted
	job := llama.Job{Kinds: profile.Kinds, Options: llama.Options{
		Engine: c.engine, Model: filepath.Join(c.scratch, "counted.gguf"), GPULayers: llama.AllLayers,
		Parallel: 1, Context: tokens, MaxChunks: batches,
	}}
	job.Prompts = []prompt.Prompt{{Text: strings.Repeat(synth.DemoPrompt, batches)}}
	if err := spec.Write(job.Model); err != nil {
		return nil, err
	}
	for _, way := range countedWays {
		var last count
		o := child.Options{Env: slices.Clone(c.env)}
		o.Notice = func(line string) { _, _ = fmt.Sscan(line, &last.graphs, &last.bytes) }
		job.Reduce = way
		if err := c.run(ctx, job, o); err != nil {
			return nil, err
		}
		all = append(all, last)
	}
	return all, nil
}

func (c counter) run(ctx context.Context, job llama.Job, o child.Options) error {
	if job.Reduce == "" {
		return noHookTask.Run(ctx, job, job.Child(o), func(r io.Reader) error {
			_, err := io.Copy(io.Discard, r)
			return err
		})
	}
	w, err := profile.Create(filepath.Join(c.scratch, "counted.arrow"), profile.Run{}, profile.Replace)
	if err != nil {
		return err
	}
	return llama.Record(ctx, job, profile.Run{}, w, o, nil)
}
