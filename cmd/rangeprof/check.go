package main

import (
	"context"

	"github.com/urfave/cli/v3"
)

func checkCommand() *cli.Command {
	return &cli.Command{
		Name:      "check",
		Usage:     "hold saved profiles to a window, by default plain f16",
		ArgsUsage: "PROFILE...",
		Description: `Exits 0 if every input column is inside the window, 1 if one is outside it or has NaN
or inf, and 2 if it cannot judge. An incomplete profile can fail, but cannot pass.

Example:
   rangeprof check qwen.arrow gemma.arrow --prescale 2^-6`,
		Flags:  reportFlags(),
		Action: func(ctx context.Context, cmd *cli.Command) error { return printArguments(ctx, cmd, modeCheck) },
	}
}
