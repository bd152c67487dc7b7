package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/outfile"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/reports"
)

func prescaleCommand() *cli.Command {
	return &cli.Command{
		Name:      "prescale",
		Usage:     "say which prescales fit saved profiles, and what each costs",
		ArgsUsage: "PROFILE...",
		Description: `Recommends the power of two that leaves the most room at its tighter edge. If none fits,
it shows what does. Exits 1 on NaN or inf or if --prescale does not fit, and 2 if a
profile is incomplete.

Example:
   rangeprof prescale qwen.arrow gemma.arrow --write-policy rangeprof.toml`,
		Flags: []cli.Flag{
			formatFlag(new(reports.Advice)),
			&cli.StringFlag{
				Name: "prescale", OnlyOnce: true,
				Usage: "make the test cases and the policy for `FACTOR` (default: the recommended one)",
			},
			&cli.BoolFlag{Name: "test-cases", Usage: "print the magnitudes and shapes to test a patch with"},
			&cli.StringFlag{
				Name: "write-policy", OnlyOnce: true,
				Usage: "write a first policy for check to the new `FILE`",
			},
		},
		Action: advise,
	}
}

func advise(ctx context.Context, cmd *cli.Command) error {
	var asked *profile.Window
	if cmd.IsSet("prescale") {
		w, err := profile.ParsePrescale(cmd.String("prescale"))
		if err != nil {
			return fmt.Errorf("--prescale %q: %w", cmd.String("prescale"), err)
		}
		asked = &w
	}
	path := cmd.String("write-policy")
	if cmd.IsSet("write-policy") && (path == "" || path == "-") {
		return fmt.Errorf("--write-policy %q: name a file", path)
	}
	if !cmd.Args().Present() {
		return usageError(cmd, errors.New("name at least one profile"))
	}
	if path != "" {
		if _, err := outfile.Open(path, outfile.New); err != nil {
			return fmt.Errorf("cannot write the policy %s: %w", path, err)
		}
	}
	advice, err := reports.Advise(ctx, cmd.Args().Slice(), asked)
	if err != nil {
		return err
	}
	if cmd.Bool("test-cases") {
		if err := advice.ShowTestCases(); err != nil {
			return err
		}
	}
	err = printResult(cmd, advice)
	switch {
	case path == "":
		return err
	case err != nil:
		return fmt.Errorf("%w; no policy was written", err)
	}
	if err := advice.WritePolicy(path); err != nil {
		return err
	}
	printSaved(cmd, path)
	return nil
}
