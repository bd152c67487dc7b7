package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/outfile"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
	"github.com/rangeprof/rangeprof/reports"
)

func prescaleCommand() *cli.Command {
	return &cli.Command{
		Name:      "prescale",
		Usage:     "say which prescales fit saved profiles, and what each costs",
		ArgsUsage: "PROFILE...",
		Description: `Says whether a prescale is needed, and recommends the power of two that leaves the inputs,
block sums and results the most room. If none fits, it shows what does. It also names what
breaks that no prescale scales. Exits 1 on NaN or inf or if --prescale does not fit, and
2 if a profile is incomplete.

Example:
   rangeprof prescale qwen.arrow gemma.arrow --write-policy rangeprof.toml
   rangeprof prescale qwen.arrow --backend vulkan --prescale 2^-6 --test-cases`,
		Flags: []cli.Flag{
			formatFlag(new(reports.Advice)),
			&cli.StringFlag{
				Name: "prescale", OnlyOnce: true,
				Usage: "say whether `FACTOR` fits, and make the test cases and the policy for it",
			},
			&cli.StringFlag{
				Name: "backend", OnlyOnce: true, Value: gate.AllBackends,
				Usage: "consider what the backend `NAME` narrows: " + listed(backendNames()),
			},
			&cli.StringFlag{
				Name: "gate", OnlyOnce: true,
				Usage: "give `input` to consider the inputs alone, as for a profile with no other kind",
			},
			&cli.BoolFlag{
				Name:  "test-cases",
				Usage: "print the magnitudes and shapes to test a patch with, and cases for test-backend-ops",
			},
			&cli.StringFlag{
				Name: "write-policy", OnlyOnce: true,
				Usage: "write a first policy for check to the new `FILE`",
			},
		},
		Action: advise,
	}
}

func parseAdviceFlags(cmd *cli.Command) (o reports.AdviceOptions, err error) {
	if cmd.IsSet("prescale") {
		w, err := profile.ParsePrescale(cmd.String("prescale"))
		if err != nil {
			return o, fmt.Errorf("--prescale %q: %w", cmd.String("prescale"), err)
		}
		o.Asked = &w
	}
	backend := strings.ToLower(cmd.String("backend"))
	if _, err := gate.FindBackends(backend); err != nil {
		return o, fmt.Errorf("--backend %q: %w", cmd.String("backend"), err)
	}
	switch {
	case cmd.IsSet("gate") && (cmd.String("gate") != string(profile.Input) || cmd.IsSet("backend")):
		return o, fmt.Errorf("--gate %q: prescale takes only --gate input, and then no --backend", cmd.String("gate"))
	case cmd.IsSet("gate"):
		o.Policy.Kinds = []profile.Kind{profile.Input}
	case backend == gate.AllBackends:
		o.Policy = gate.DefaultPolicy()
	default:
		o.Policy.Backend = backend
	}
	return o, nil
}

func advise(ctx context.Context, cmd *cli.Command) error {
	options, err := parseAdviceFlags(cmd)
	if err != nil {
		return err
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
	advice, err := reports.Advise(ctx, cmd.Args().Slice(), options)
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
	verdict, reason, err := advice.WritePolicy(ctx, path)
	if err := cmp.Or(err, errorOf(verdict, reason+"; no policy was written")); err != nil {
		return err
	}
	printSaved(cmd, path)
	return nil
}
