package main

import (
	"context"
	"errors"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/reports"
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

// A reportMode says what a report means for the exit status.
type reportMode int

const (
	modeReport reportMode = iota // nothing
	modeRun                      // a gate if one was asked for; NaN, inf, a clamp and a partial profile always count
	modeCheck                    // always a gate, by default that of every backend
)

// A summaryInMode is a summary whose verdict counts only as far as its mode says.
type summaryInMode struct {
	*reports.Summary
	mode reportMode
}

func (s summaryInMode) Outcome() (profile.Verdict, string) {
	verdict, reason := s.Summary.Outcome()
	// A shard that did its share is no error, or every job of a CI matrix would fail.
	finishedShard := verdict == profile.Unjudged && !s.Gated && s.LacksOnlyShards()
	if s.mode == modeReport || finishedShard {
		return profile.Pass, ""
	}
	return verdict, reason
}

// printProfiles prints the report of saved profiles. It stops when ctx ends.
func printProfiles(ctx context.Context, cmd *cli.Command, o reports.Options, mode reportMode, paths ...string) error {
	if mode == modeCheck && !o.Gated {
		o = withDefaultGate(o)
	}
	summary, err := reports.Summarize(ctx, paths, o)
	if err != nil {
		return err
	}
	err = printResult(cmd, summaryInMode{summary, mode})
	if mode != modeReport && o.Gated {
		reportToGitHub(cmd, summary)
	}
	return err
}

// printArguments is the action of a command whose arguments are profiles.
func printArguments(ctx context.Context, cmd *cli.Command, mode reportMode) error {
	o, err := parseReportFlags(cmd)
	if err != nil {
		return err
	}
	if !cmd.Args().Present() {
		return usageError(cmd, errors.New("name at least one profile"))
	}
	return printProfiles(ctx, cmd, o, mode, cmd.Args().Slice()...)
}
