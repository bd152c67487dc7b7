package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
	"github.com/rangeprof/rangeprof/reports"
)

func diffCommand() *cli.Command {
	return &cli.Command{
		Name:      "diff",
		Usage:     "show what moved between two saved profiles",
		ArgsUsage: "OLD NEW",
		Description: `On the same tokens it compares column by column, and names the first site that differs.
With --max-ratio it exits 1 if a column moved further or has NaN or inf, and 2 if
anything could not be compared, or the models differ in more than their quantization.

Example:
   rangeprof diff cpu.arrow vulkan.arrow --max-ratio 1.5`,
		Flags: []cli.Flag{
			formatFlag(new(reports.Diff)),
			&cli.StringFlag{
				Name: "max-ratio", OnlyOnce: true,
				Usage: "gate: no column may grow or shrink by more than `FACTOR`",
			},
			&cli.StringSliceFlag{
				Name:  "kinds",
				Usage: "compare only these `KINDS`, such as input,output (default: all)",
			},
			&cli.BoolFlag{Name: "extremes", Usage: "compare only each site's smallest and largest column"},
			&cli.BoolFlag{Name: "allow-repaired", Usage: "do not fail on overflows that the new run recomputed"},
			&cli.BoolFlag{Name: "allow-other-model", Usage: "let the gate pass different models or adapters"},
		},
		Action: func(ctx context.Context, cmd *cli.Command) error {
			o, err := parseDiffFlags(cmd)
			if err != nil {
				return err
			}
			if cmd.NArg() != 2 {
				return usageError(cmd, errors.New("name two profiles, the old and the new"))
			}
			diff, err := reports.Compare(ctx, cmd.Args().Get(0), cmd.Args().Get(1), o)
			if err != nil {
				return err
			}
			return printResult(cmd, diff)
		},
	}
}

func parseDiffFlags(cmd *cli.Command) (o gate.DiffOptions, err error) {
	o.Extremes = cmd.Bool("extremes")
	o.AllowRepaired = cmd.Bool("allow-repaired")
	o.AllowOtherModel = cmd.Bool("allow-other-model")
	if text := cmd.String("max-ratio"); cmd.IsSet("max-ratio") {
		// Reports write a ratio as 1.5x.
		o.Ratio, err = strconv.ParseFloat(strings.TrimSuffix(text, "x"), 64)
		if err != nil || !(o.Ratio >= 1) || math.IsInf(o.Ratio, 0) {
			return o, fmt.Errorf("--max-ratio %q: give a factor of at least 1, such as 1.5", text)
		}
	}
	kinds := slices.DeleteFunc(slices.Clone(profile.Kinds), func(k profile.Kind) bool { return !o.Compares(k) })
	o.Kinds, err = parseKinds(cmd, kinds)
	return o, err
}
