//go:build cgo

package main

import "github.com/urfave/cli/v3"

func probeCommand() *cli.Command {
	return &cli.Command{
		Name:  "probe",
		Usage: "test kernels at each edge of f16, with no model",
		Commands: []*cli.Command{
			probeBackendCommand(), probeSweepCommand(), probeReplayCommand(),
		},
	}
}
