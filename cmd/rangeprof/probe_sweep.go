//go:build cgo && unix

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/internal/probe/devices"
)

const sweepPrescales = "f16,2^-6"

var sweepDefaults = kernelDefaults{ops: "dense", types: "f16,q4_K,q8_0", tokens: "1,8,22,512", k: "4096", rows: "128"}

func probeSweepCommand() *cli.Command {
	return &cli.Command{
		Name:      "sweep",
		Usage:     "print the error of matmuls on both sides of each edge",
		ArgsUsage: "[PROFILE...]",
		Description: `Runs each matmul on our WebGPU kernel at each prescale and, if there is an engine, on its
CPU and GPUs. With profiles, the activations copy their smallest and largest columns.
It crosses the edges on purpose, so it exits 0 whatever the matmuls give.

Example:
   rangeprof probe sweep --types q4_K --tokens 22 --prescale f16,2^-6,2^-12`,
		Flags: slices.Concat([]cli.Flag{
			newListFlag("prescale",
				"run our kernel at each of `LIST`: "+narrowingUsage+" (default: "+sweepPrescales+")"),
			newListFlag("uniform", "try activations uniform in ± each magnitude in `LIST`"),
			newListFlag("large", "try the large-value pattern at each magnitude in `LIST`"),
			&cli.BoolFlag{Name: "no-engine", Local: true, Usage: "run our kernel alone"},
			&cli.BoolFlag{Name: "no-webgpu", Local: true, Usage: "run the engine alone"},
		}, sweepDefaults.flags(), probeFlags("the CPU and every GPU")),
		Action: probeSweep,
	}
}

func probeSweep(ctx context.Context, cmd *cli.Command) error {
	p, err := newProber(cmd, "prescale", sweepPrescales)
	if err != nil {
		return err
	}
	activations, err := sweepActivations(ctx, cmd)
	if err != nil {
		return err
	}
	cases, err := sweepDefaults.cases(cmd, activations)
	if err != nil {
		return err
	}
	if err := p.chooseForSweep(ctx); err != nil {
		return err
	}
	if p.report.Sweep, err = runProbe(ctx, p, devices.Sweep, cases); err != nil {
		return err
	}
	return printResult(cmd, &p.report)
}

func (d kernelDefaults) cases(cmd *cli.Command, activations []probe.Activation) ([]probe.Case, error) {
	kernels, err := d.kernels(cmd)
	if err != nil {
		return nil, err
	}
	return probe.Cases(kernels, activations)
}

func sweepActivations(ctx context.Context, cmd *cli.Command) (activations []probe.Activation, err error) {
	for _, pattern := range []probe.Pattern{probe.Uniform, probe.Large} {
		magnitudes, err := parseList(cmd, string(pattern), parseMagnitude, "")
		if err != nil {
			return nil, err
		}
		activations = append(activations, probe.Activations(pattern, magnitudes...)...)
	}
	for _, path := range cmd.Args().Slice() {
		extremes, err := probe.Extremes(ctx, path)
		if err != nil {
			return nil, err
		}
		activations = append(activations, extremes...)
	}
	if activations == nil {
		return probe.Edges(), nil
	}
	return activations, nil
}

// chooseForSweep settles who takes part. An engine that nobody asked for does
// so only if it is at hand.
func (p *prober) chooseForSweep(ctx context.Context) error {
	cmd := p.cmd
	p.setup.WithCPU = true
	switch {
	case cmd.Bool("no-engine") && (p.namesEngine() || cmd.Bool("no-webgpu")):
		return errors.New("--no-engine cannot go with --llama, --device, --rpc or --no-webgpu")
	case cmd.Bool("no-webgpu") && (cmd.IsSet("prescale") || cmd.IsSet("adapter")):
		return errors.New("--no-webgpu cannot go with --prescale or --adapter")
	case cmd.Bool("no-engine"):
		return nil
	case cmd.Bool("no-webgpu"):
		p.setup.Narrowings = nil
		return p.needEngine(ctx)
	case p.namesEngine() || os.Getenv("RANGEPROF_LLAMA") != "":
		return p.needEngine(ctx)
	}
	o := installOptions(cmd)
	o.Offline = true
	if found, err := install.Find(ctx, o); err == nil {
		return p.useEngine(found)
	}
	fmt.Fprintln(cmd.Root().ErrWriter, "Found no llama.cpp, so our kernel runs alone. To add its backends, "+
		"give --llama DIR or run: rangeprof engine install")
	return nil
}
