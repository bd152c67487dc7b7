package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/reports"
)

// reportFlags returns the flags of a command that prints a report.
func reportFlags() []cli.Flag {
	names := reports.FormatNames()
	return []cli.Flag{
		&cli.StringFlag{Name: "format", Value: names[0], Local: true, Usage: "print the report as `FORMAT`: " + strings.Join(names, ", ")},
		&cli.StringFlag{Name: "prescale", Local: true, OnlyOnce: true, Usage: "gate on f16 at `FACTOR`, a power of two: 2^-6, 1/64 or 0.015625"},
		&cli.StringFlag{Name: "window", Local: true, OnlyOnce: true, Usage: "gate on the window `LOW,HIGH`"},
	}
}

// reportOptions are the values of reportFlags.
type reportOptions struct {
	format reports.Format
	gate   *profile.Window // nil if none was asked for
}

// parseReportFlags checks reportFlags, which is best done before any work.
func parseReportFlags(cmd *cli.Command) (reportOptions, error) {
	o := reportOptions{format: reports.Text}
	var err error
	for _, name := range flagValues(cmd, "format") {
		if o.format, err = reports.ParseFormat(name); err != nil {
			return o, fmt.Errorf("--format %q: %w", name, err)
		}
	}
	for _, flag := range []struct {
		name  string
		parse func(string) (profile.Window, error)
	}{{"prescale", profile.ParsePrescale}, {"window", profile.ParseWindow}} {
		for _, text := range flagValues(cmd, flag.name) {
			window, err := flag.parse(text)
			if err != nil {
				return o, fmt.Errorf("--%s %q: %w", flag.name, text, err)
			}
			if o.gate != nil {
				return o, errors.New("a gate has one window; give --prescale or --window, once")
			}
			o.gate = &window
		}
	}
	return o, nil
}

// flagValues returns what was given for a flag, before the command's name and
// after it. The root has these flags too, and would silently keep the former.
func flagValues(cmd *cli.Command, name string) (values []string) {
	for _, c := range slices.Backward(cmd.Lineage()) {
		for _, f := range c.Flags {
			if f.Names()[0] == name && f.IsSet() {
				values = append(values, c.String(name))
			}
		}
	}
	return values
}

// A reportMode says what a report means for the exit status.
type reportMode int

const (
	modeReport reportMode = iota // nothing
	modeRun                      // a gate if one was asked for; NaN, inf and a partial profile always count
	modeCheck                    // always a gate, by default plain f16
)

// print writes the report of saved profiles to cmd's stdout, and returns the
// error that carries the exit status. It stops when ctx ends.
func (o reportOptions) print(ctx context.Context, cmd *cli.Command, mode reportMode, paths ...string) error {
	if mode == modeCheck && o.gate == nil {
		o.gate = new(profile.Prescaled(0))
	}
	summary, err := reports.Summarize(ctx, paths, o.gate)
	if err != nil {
		return err
	}
	if err := o.format.Write(cmd.Root().Writer, summary); err != nil {
		return err
	}
	switch verdict, reason := summary.Outcome(); {
	case mode == modeReport || verdict == profile.Pass:
		return nil
	case verdict == profile.Fail:
		return failure(reason)
	default:
		return errors.New(reason)
	}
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
	return o.print(ctx, cmd, mode, cmd.Args().Slice()...)
}
