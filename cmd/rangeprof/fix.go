//go:build cgo && unix

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/fix"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// maxMargin is the last power of two that leaves a range between the two edges of f16.
const maxMargin = 1 << 14

func fixCommand() *cli.Command {
	return &cli.Command{
		Name:      "fix",
		Usage:     "fold powers of two into the weights, so that the model fits f16 on every backend",
		ArgsUsage: "MODEL.gguf",
		Description: `Profiles the model, and multiplies weights by powers of two that cancel. The new file
gets its name once a second run has shown that its logits are the original's. Exits 1 if
something is left out of range, and writes nothing if nothing is.

Example:
   rangeprof fix model.gguf -o model-fixed.gguf`,
		Flags: slices.Concat(inputFlags(), []cli.Flag{
			&cli.StringFlag{
				Name: "o", Aliases: []string{"output"}, Local: true, OnlyOnce: true,
				Usage: "save the new model as `FILE`, which must not exist",
			},
			&cli.BoolFlag{Name: "dry-run", Local: true, Usage: "print the plan, and write nothing"},
			&cli.FloatFlag{
				Name: "margin", Local: true, OnlyOnce: true, HideDefault: true,
				Usage: "ask for `X` times of room everywhere (default: mend only what is out of range)",
			},
			&cli.StringFlag{
				Name: "backend", Local: true, OnlyOnce: true,
				Usage: "mend only what `NAME` narrows: " + strings.Join(gate.BackendFlags(), ", "),
			},
			&cli.BoolFlag{
				Name: "text-only", Local: true,
				Usage: "allow changes after which the model's projector for images or audio no longer fits",
			},
			formatFlag(new(fix.Result)),
		}, withoutParallel(engineFlags())),
		Action: fixModel,
	}
}

func parseFixFlags(cmd *cli.Command) (job fix.Job, err error) {
	job.TextOnly = cmd.Bool("text-only")
	if !cmd.Bool("dry-run") {
		job.Out = cmd.String("o")
		if job.Out == "" || job.Out == "-" {
			return job, usageError(cmd, errors.New("name the new file with -o FILE, or give --dry-run"))
		}
	}
	job.Policy = fix.EveryKind()
	if cmd.IsSet("backend") {
		if _, err := gate.FindBackend(cmd.String("backend")); err != nil {
			return job, fmt.Errorf("--backend: %w", err)
		}
		job.Policy = gate.Policy{Backend: cmd.String("backend")}
	}
	if cmd.IsSet("margin") {
		margin := cmd.Float("margin")
		if !(margin >= 1 && margin <= maxMargin) {
			return job, fmt.Errorf("--margin %g: give a factor from 1 to %d", margin, maxMargin)
		}
		job.Policy.Margin = gate.Margin{Top: &margin, Bottom: &margin}
	}
	return job, job.Policy.Validate()
}

func fixModel(ctx context.Context, cmd *cli.Command) error {
	job, err := parseFixFlags(cmd)
	if err != nil {
		return err
	}
	w, err := readWorkload(ctx, cmd)
	if err != nil {
		return err
	}
	result, err := runFix(ctx, cmd, job, w)
	if err != nil {
		return err
	}
	for _, path := range result.Files {
		printSaved(cmd, path)
	}
	return printResult(cmd, result)
}

// runFix completes a job with a workload, and runs it.
func runFix(ctx context.Context, cmd *cli.Command, job fix.Job, w workload) (_ *fix.Result, err error) {
	if job.Facts, err = w.provenance(cmd); err != nil {
		return nil, err
	}
	job.Model = w.model
	job.Options = w.options
	job.Prompts = w.prompts
	job.Child = childOptions(cmd)
	tokens := tokenBar()
	defer tokens.clear()
	bytes := byteBar("writing")
	defer bytes.clear()
	job.OnTokens = tokens.set
	job.OnBytes = bytes.set
	result, err := fix.Run(ctx, job)
	return result, withEngineLog(cmd, err)
}
