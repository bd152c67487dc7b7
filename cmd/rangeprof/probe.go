//go:build cgo && unix

package main

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/internal/probe/devices"
	probereport "github.com/rangeprof/rangeprof/internal/probe/report"
)

func probeCommand() *cli.Command {
	return &cli.Command{
		Name:  "probe",
		Usage: "test kernels at each edge of f16, with no model",
		Description: `Alone, it runs a short sweep on our WebGPU kernel and checks the adapter, with no engine.
Exits 1 if a check of the adapter fails, and 2 if there is no adapter.

Example:
   rangeprof probe --format md`,
		Flags: []cli.Flag{
			adapterFlag(), formatFlag(new(probereport.Short)),
			&cli.BoolFlag{Name: "verbose", Local: true, Usage: "show the driver's log"},
		},
		Commands: []*cli.Command{
			probeBackendCommand(), probeSweepCommand(), probeAdapterCommand(), probeReplayCommand(),
		},
		Action: probeBriefly,
	}
}

// shortSweep needs one type only, since our kernel narrows alike for all.
var shortSweep = kernelDefaults{ops: "dense", types: "q4_K", tokens: "22", k: "4096", rows: "128"}

func probeBriefly(ctx context.Context, cmd *cli.Command) error {
	if cmd.Args().Present() {
		return usageError(cmd,
			fmt.Errorf("%q is not a probe: give backend, sweep, adapter or replay", cmd.Args().First()))
	}
	p, err := newProber(cmd, "prescale", sweepPrescales)
	if err != nil {
		return err
	}
	cases, err := shortSweep.cases(cmd, probe.Edges())
	if err != nil {
		return err
	}
	if p.report.Sweep, err = runProbe(ctx, p, devices.Sweep, cases); err != nil {
		return err
	}
	adapter, err := surveyAdapter(ctx, cmd)
	if err != nil {
		return err
	}
	return printResult(cmd, probereport.Short{Sweep: &p.report, Adapter: adapter})
}
