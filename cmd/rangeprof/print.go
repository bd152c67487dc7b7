package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/profile"
)

// formatFlag is the --format of a command that prints a report of r's type.
func formatFlag(r render.Report) cli.Flag {
	names := render.Formats(r)
	return &cli.StringFlag{
		Name: "format", Value: names[0], Local: true,
		Usage:     "print the report as `FORMAT`: " + strings.Join(names, ", "),
		Validator: func(name string) error { return render.CheckFormat(r, name) },
	}
}

// A result is a report with a verdict.
type result interface {
	render.Report
	// Outcome returns the verdict, and unless that is Pass, a line that says why.
	Outcome() (profile.Verdict, string)
}

// printResult is how every command with a --format ends. It writes r to cmd's stdout,
// and returns the error from which exitStatus takes the status.
func printResult(cmd *cli.Command, r result) error {
	if err := render.Write(cmd.Root().Writer, r, cmd.String("format")); err != nil {
		return err
	}
	return errorOf(r.Outcome())
}

// errorOf returns the error that stands for a verdict.
func errorOf(verdict profile.Verdict, reason string) error {
	switch verdict {
	case profile.Pass:
		return nil
	case profile.Fail:
		return failure(reason)
	default:
		return errors.New(reason)
	}
}

// printSaved names a file that the command wrote, on stderr.
func printSaved(cmd *cli.Command, path string) {
	fmt.Fprintln(cmd.Root().ErrWriter, "Saved", render.Printable(path))
}
