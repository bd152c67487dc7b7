//go:build cgo && unix

package main

import (
	"context"
	"errors"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/internal/probe/devices"
)

func probeReplayCommand() *cli.Command {
	return &cli.Command{
		Name:      "replay",
		Usage:     "run saved matmuls again, with no model",
		ArgsUsage: "CASE.gguf...",
		Description: `Checks each matmul against the result and limit in its file, unless --max-nmse gives
another. Exits 1 if one exceeds it or is not finite, and 2 if it could not be run.

Example:
   rangeprof probe replay cases/*.gguf --llama build --device Vulkan0`,
		Flags: append(probeFlags("every GPU, or else the CPU"),
			newListFlag("webgpu",
				"replay on our WebGPU kernel in place of the engine, at each of `LIST`: "+narrowingUsage)),
		Action: probeReplay,
	}
}

func probeReplay(ctx context.Context, cmd *cli.Command) error {
	if !cmd.Args().Present() {
		return usageError(cmd, errors.New("name at least one saved matmul"))
	}
	p, err := newProber(cmd, "webgpu", "")
	if err != nil {
		return err
	}
	var replays []probe.Replay
	for _, path := range cmd.Args().Slice() {
		r, err := probe.ReplayOf(path)
		if err != nil {
			return err
		}
		if cmd.IsSet("max-nmse") {
			r.Limit = p.setup.Limit
		}
		replays = append(replays, r)
	}
	if err := p.engineUnlessWebGPU(ctx); err != nil {
		return err
	}
	if p.report.Replays, err = runProbe(ctx, p, devices.Replay, replays); err != nil {
		return err
	}
	return printResult(cmd, &p.report)
}
