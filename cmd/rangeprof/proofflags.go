//go:build cgo && unix

package main

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/proof"
	proofreport "github.com/rangeprof/rangeprof/internal/proof/report"
	"github.com/rangeprof/rangeprof/internal/proof/run"
	"github.com/rangeprof/rangeprof/profile"
)

// proofFlags returns the flags of simulate, verify and compare, around their own.
func proofFlags(own ...cli.Flag) []cli.Flag {
	return slices.Concat(inputFlags(), own, []cli.Flag{
		formatFlag(new(proofreport.Proof)),
		&cli.BoolFlag{Name: "no-text", Local: true, Usage: "show no token's text, and no prompt's name"},
	}, engineFlags())
}

func maxKLFlag() cli.Flag {
	return &cli.FloatFlag{
		Name: "max-kl", Value: proof.DefaultKL, Local: true, OnlyOnce: true,
		Usage: "fail above a mean KL divergence of `LIMIT`",
	}
}

func maxNMSEFlag() cli.Flag {
	return &cli.FloatFlag{
		Name: "max-nmse", Value: probe.DefaultLimit, Local: true, OnlyOnce: true,
		Usage: "fail a site above an NMSE of `LIMIT`",
	}
}

// checkProofFlags finds the mistakes in the limits.
func checkProofFlags(cmd *cli.Command) error {
	limit := cmd.Float("max-kl")
	if cmd.IsSet("max-kl") && !(limit > 0 && limit <= math.MaxFloat64) {
		return fmt.Errorf("--max-kl %g: give a finite number above 0", limit)
	}
	_, err := nmseLimit(cmd)
	return err
}

// forProof returns the workload with the facts that need no engine loaded.
func (w workload) forProof(cmd *cli.Command) (run.Workload, error) {
	facts, err := w.provenance(cmd)
	err = errors.Join(err, w.identify(&facts.Model))
	result := run.Workload{Options: w.options, Prompts: w.prompts, Facts: proof.Facts{
		Version: facts.Version, Model: facts.Model, Engine: facts.Engine, Settings: facts.Settings,
	}}
	result.Facts.Prompts = prompt.Describe(w.prompts, !cmd.Bool("no-text"))
	return result, err
}

// prove runs a proof, prints its report, and returns the error that carries the
// exit status. A run that was cut short is reported only if it had already failed.
func prove[Result any](
	cmd *cli.Command, report func(*Result) *proofreport.Proof, do func(run.Options) (*Result, error),
) error {
	progress := tokenBar()
	result, stopped := do(run.Options{Options: childOptions(cmd), Progress: progress.set})
	progress.clear()
	stopped = withEngineLog(cmd, stopped)
	if result == nil {
		return stopped
	}
	p := report(result)
	verdict, _ := p.Outcome()
	if stopped != nil && verdict != profile.Fail {
		return stopped
	}
	return errors.Join(printResult(cmd, p), stopped)
}
