package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/reports"
)

func checkCommand() *cli.Command {
	return &cli.Command{
		Name:      "check",
		Usage:     "check saved profiles against f16, a window, a backend or a policy",
		ArgsUsage: "PROFILE...",
		Description: `With no gate flag, every input must fit f16, and whatever any backend narrows must fit
there. Exits 0 if so, 1 if a column is outside its limit or has NaN or inf, and 2 if it
cannot judge. An incomplete profile can fail, but cannot pass.
Under GitHub Actions it adds annotations and a step summary.

Example:
   rangeprof check qwen.arrow gemma.arrow --prescale 2^-6
   rangeprof check *.arrow --policy rangeprof.toml --format junit`,
		Flags:  reportFlags(),
		Action: func(ctx context.Context, cmd *cli.Command) error { return printArguments(ctx, cmd, modeCheck) },
	}
}

// reportToGitHub adds annotations and a step summary under GitHub Actions. The
// runner reads commands from stderr too, which leaves stdout to the report.
// Neither is worth changing the verdict for.
func reportToGitHub(cmd *cli.Command, s *reports.Summary) {
	if os.Getenv("GITHUB_ACTIONS") != "true" {
		return
	}
	stderr := cmd.Root().ErrWriter
	_, err := stderr.Write(s.Annotations())
	if err := errors.Join(err, appendStepSummary(s)); err != nil {
		fmt.Fprintln(stderr, "rangeprof: no step summary:", render.Printable(err.Error()))
	}
}

func appendStepSummary(s *reports.Summary) error {
	path := os.Getenv("GITHUB_STEP_SUMMARY")
	if path == "" {
		return nil
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(f) // to end whatever the step wrote before
	return errors.Join(err, render.Write(f, s, "md"), f.Close())
}
