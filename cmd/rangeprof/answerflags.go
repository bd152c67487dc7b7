package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/reports"
)

// answerFormatFlag is the --format of prescale and diff.
func answerFormatFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "format", Value: reports.AnswerFormats[0], Usage: "print the answer as `FORMAT`: " + listed(reports.AnswerFormats),
		Validator: func(name string) error {
			if !slices.Contains(reports.AnswerFormats, name) {
				return errors.New("the formats are " + listed(reports.AnswerFormats))
			}
			return nil
		},
	}
}

// An answer is advice or a diff.
type answer interface {
	Render(format string) ([]byte, error)
	Outcome() (profile.Verdict, string)
}

// printAnswer writes an answer to cmd's stdout, and returns the error that
// carries the exit status.
func printAnswer(cmd *cli.Command, a answer) error {
	text, err := a.Render(cmd.String("format"))
	if err != nil {
		return err
	}
	if _, err := cmd.Root().Writer.Write(text); err != nil {
		return fmt.Errorf("cannot write the answer: %w", err)
	}
	return verdictError(a.Outcome())
}

// verdictError returns the error that carries a verdict's exit status.
func verdictError(verdict profile.Verdict, reason string) error {
	switch verdict {
	case profile.Pass:
		return nil
	case profile.Fail:
		return failure(reason)
	default:
		return errors.New(reason)
	}
}
