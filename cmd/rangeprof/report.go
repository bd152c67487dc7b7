package main

import (
	"context"

	"github.com/urfave/cli/v3"
)

func reportCommand() *cli.Command {
	return &cli.Command{
		Name:      "report",
		Usage:     "print the report of saved profiles",
		ArgsUsage: "PROFILE...",
		Description: `Exits 0 whatever the report shows. It also reads the spool that a killed run left.

Example:
   rangeprof report qwen.arrow gemma.arrow --format md`,
		Flags:  reportFlags(),
		Action: func(ctx context.Context, cmd *cli.Command) error { return printArguments(ctx, cmd, modeReport) },
	}
}
