//go:build cgo && unix

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/internal/probe/devices"
)

// 115 tokens end inside a large tile, as most prompts do and none of the others.
var backendDefaults = kernelDefaults{
	ops: "dense,routed,attention", types: "all", tokens: "1,8,22,115,512", k: "512", rows: "128",
}

func probeBackendCommand() *cli.Command {
	return &cli.Command{
		Name:  "backend",
		Usage: "find the floor and the ceiling of each kernel of your ggml backend",
		Description: `Runs matmuls and attention at many magnitudes, and checks them against exact arithmetic.
It also checks that a NaN going in comes out. Exits 1 if a kernel is wrong at every magnitude
or misses what is expected of it, and 2 if the engine crashes or nothing could be probed.

Example:
   rangeprof probe backend --llama build --device Vulkan0 --ops dense,routed --expect-prescale 2^-6`,
		Flags: slices.Concat([]cli.Flag{
			&cli.StringFlag{
				Name: "expect-prescale", Local: true, OnlyOnce: true,
				Usage: "fail unless every kernel covers the window of f16 at `FACTOR`",
			},
			&cli.BoolFlag{
				Name: "expect-nan", Local: true, Usage: "fail unless a NaN that goes into a kernel comes out",
			},
			newListFlag("webgpu", "probe our WebGPU kernel in place of the engine, at each of `LIST`: "+narrowingUsage),
		}, backendDefaults.flags(), probeFlags("every GPU, or else the CPU")),
		Action: probeBackend,
	}
}

func probeBackend(ctx context.Context, cmd *cli.Command) error {
	if cmd.Args().Present() {
		return usageError(cmd, errors.New("probe backend takes no arguments; join the items of a list with commas"))
	}
	p, err := newProber(cmd, "webgpu", "")
	if err != nil {
		return err
	}
	if text := cmd.String("expect-prescale"); cmd.IsSet("expect-prescale") {
		if p.report.Expect, err = probe.ParseExpected(text); err != nil {
			return fmt.Errorf("--expect-prescale %q: %w", text, err)
		}
	}
	p.report.ExpectNaN = cmd.Bool("expect-nan")
	p.report.Named.Ops = cmd.IsSet("ops")
	p.report.Named.Types = cmd.IsSet("types") && !slices.Contains(listItems(cmd, "types"), "all")
	kernels, err := backendDefaults.kernels(cmd)
	if err != nil {
		return err
	}
	isMatmul := func(k probe.Kernel) bool { return k.Op.IsMatmul() }
	gated := p.report.Expect != nil || p.report.ExpectNaN
	if gated && p.report.Named.Types && !slices.ContainsFunc(kernels, isMatmul) {
		return errors.New("--types names weights, and attention has none; add dense or routed to --ops, " +
			"or leave it out")
	}
	if err := p.engineUnlessWebGPU(ctx); err != nil {
		return err
	}
	if p.report.Windows, err = runProbe(ctx, p, devices.Search, kernels); err != nil {
		return err
	}
	return printResult(cmd, &p.report)
}
