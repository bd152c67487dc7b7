//go:build cgo && unix

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/profile"
)

// addRunCommand makes the root command the one that profiles a model.
func addRunCommand(root *cli.Command) {
	root.UsageText = "rangeprof MODEL.gguf --prompt FILE [options]\nrangeprof COMMAND [options]"
	root.Description = `Runs the model in your llama.cpp, saves the largest magnitude of every activation column
as an Arrow file, and prints their range against f16's window. Exits 1 if a gate fails or
the run meets NaN or inf, and 2 if it cannot judge.

Example:
   rangeprof model.gguf --prompt chat.txt --prescale 2^-6`
	root.Flags = slices.Concat(inputFlags(), imageFlags(), recordFlags(), reportFlags(), engineFlags())
	root.Action = func(ctx context.Context, cmd *cli.Command) error {
		return profileModel(ctx, cmd, modeRun, func() (workload, error) { return readWorkload(ctx, cmd) })
	}
}

// recordFlags returns the flags that say what is recorded, and where.
func recordFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{
			Name: "o", Aliases: []string{"output"}, Local: true, OnlyOnce: true,
			Usage: "save the profile as `FILE` (default: a new name in this folder)",
		},
		&cli.StringFlag{
			Name: "reduce", Local: true,
			Usage: "reduce a GPU's columns `WHERE`: in the engine's graph, or with stops on the device or host " +
				"(default: graph where it pays, or else device)",
		},
		&cli.StringSliceFlag{
			Name: "kinds", Local: true,
			Usage: "record only the `KINDS` listed, such as input,output (default: all)",
		},
		&cli.StringFlag{
			Name: "shard", Local: true, OnlyOnce: true,
			Usage: "run only shard `I/N` of the chunks, for merge to join",
		},
		&cli.BoolFlag{
			Name: "no-repair", Local: true,
			Usage: "do not recompute the engine's overflows, and show what follows from them",
		},
		&cli.BoolFlag{
			Name: "control", Local: true,
			Usage: "repeat the run with no hook, and report any difference in the logits",
		},
		&cli.BoolFlag{
			Name: "no-text", Local: true,
			Usage: "keep no token's text, not even at the peaks, and no name of a prompt or image",
		},
		&cli.BoolFlag{
			Name: "keep-tokens", Local: true,
			Usage: "keep every token's id, from which the prompt can be read",
		},
	}
}

func parseRecordFlags(cmd *cli.Command) (llama.Job, error) {
	job := llama.Job{
		Reduce: llama.Reduce(cmd.String("reduce")), NoText: cmd.Bool("no-text"), KeepTokens: cmd.Bool("keep-tokens"),
	}
	if !slices.Contains([]llama.Reduce{"", llama.ReduceInGraph, llama.ReduceOnDevice, llama.ReduceOnHost}, job.Reduce) {
		return job, fmt.Errorf("--reduce %s: give graph, device or host", job.Reduce)
	}
	if job.NoText && job.KeepTokens {
		return job, errors.New("--keep-tokens stores the whole prompt, which --no-text forbids; give one of them")
	}
	job.NoRepair = cmd.Bool("no-repair")
	job.Control = cmd.Bool("control")
	job.Kinds = profile.Kinds
	if cmd.IsSet("shard") {
		shard, err := profile.ParseShard(cmd.String("shard"))
		if err != nil {
			return job, fmt.Errorf("--shard %s: %w", cmd.String("shard"), err)
		}
		job.Shard = &shard
	}
	kinds, err := parseKinds(cmd, profile.Kinds)
	if kinds != nil {
		job.Kinds = kinds
	}
	return job, err
}

// profileModel records a workload, and reports from the file that it saved.
func profileModel(ctx context.Context, cmd *cli.Command, mode reportMode, load func() (workload, error)) error {
	report, err := parseReportFlags(cmd)
	if err != nil {
		return err
	}
	job, err := parseRecordFlags(cmd)
	if err != nil {
		return err
	}
	w, err := load()
	if err != nil {
		return err
	}
	job.Options = w.options
	job.Prompts = w.prompts
	job.LowestEdge = report.Policy.LowestBoundedEdge()
	run, err := w.provenance(cmd)
	if err != nil {
		return err
	}
	inputs := slices.Concat(w.model.Files, w.options.Adapters, promptFiles(cmd), []string{w.engine.Library})
	inputs = slices.Concat(inputs, imagePaths(cmd), []string{w.options.Vision.Projector})
	out, err := createProfile(cmd, run, w.model.Files[0], inputs)
	if err != nil {
		return err
	}
	progress := tokenBar()
	err = llama.Record(ctx, job, run, out, childOptions(cmd), func(run profile.Run) {
		progress.set(run.Tokens, run.TokensPlanned)
	})
	progress.clear()
	if err != nil {
		return withEngineLog(cmd, err)
	}
	printSaved(cmd, out.Path())
	return printProfiles(ctx, cmd, report, mode, out.Path())
}
