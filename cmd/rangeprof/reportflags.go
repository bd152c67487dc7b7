package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
	"github.com/rangeprof/rangeprof/reports"
)

// reportFlags returns the flags of a command that prints a report.
func reportFlags() []cli.Flag {
	names := reports.FormatNames()
	gateFlag := func(name, usage string) cli.Flag {
		return &cli.StringFlag{Name: name, Usage: usage, Local: true, OnlyOnce: true, Category: gateCategory}
	}
	return []cli.Flag{
		&cli.StringFlag{Name: "format", Value: names[0], Local: true, Usage: "print the report as `FORMAT`: " + strings.Join(names, ", ")},
		&cli.StringFlag{Name: "show", Value: string(profile.Input), Local: true, Usage: "give a table to `KINDS`: input, or all"},
		&cli.StringFlag{Name: "by", Local: true, Usage: "regroup the tables by `KEY`: " + listed(profile.Bys)},
		gateFlag("prescale", "gate on f16 at `FACTOR`, a power of two: 2^-6, 1/64 or 0.015625"),
		gateFlag("window", "gate on the window `LOW,HIGH`"),
		gateFlag("dtype", "gate on the window of `TYPE`: "+listed(profile.DTypes())+" (default: f16)"),
		gateFlag("gate", "gate on these `KINDS` too, such as output,score, or on all"),
		gateFlag("backend", "gate on what the backend `NAME` narrows: "+listed(gate.BackendFlags())),
		gateFlag("policy", "gate on the TOML policy in `FILE`"),
		&cli.BoolFlag{Name: "allow-repaired", Local: true, Category: gateCategory, Usage: "excuse the engine's overflows that were repaired"},
	}
}

const gateCategory = "Gate"

func listed[S ~string](words []S) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(words), "[]"), " ", ", ")
}

// reportOptions are the values of reportFlags.
type reportOptions struct {
	format reports.Format
	reports.Options
}

// parseReportFlags checks reportFlags, which is best done before any work.
func parseReportFlags(cmd *cli.Command) (o reportOptions, err error) {
	if o.format, err = reports.ParseFormat(cmd.String("format")); err != nil {
		return o, fmt.Errorf("--format %q: %w", cmd.String("format"), err)
	}
	if o.ShowAll = cmd.String("show") == "all"; !o.ShowAll && cmd.String("show") != string(profile.Input) {
		return o, fmt.Errorf("--show %q: give input or all", cmd.String("show"))
	}
	if o.By = profile.By(cmd.String("by")); cmd.IsSet("by") && !slices.Contains(profile.Bys, o.By) {
		return o, fmt.Errorf("--by %q: give one of %s", o.By, listed(profile.Bys))
	}
	if o.Policy, err = parsePolicy(cmd); err != nil {
		return o, err
	}
	o.Gated = cmd.IsSet("policy") || slices.ContainsFunc(policyFlags, cmd.IsSet)
	for _, name := range slices.Concat(policyFlags, []string{"policy", "show", "by"}) {
		if value := cmd.String(name); name == "policy" && cmd.IsSet(name) {
			o.Flags = append(o.Flags, "--"+name, filepath.Base(value))
		} else if cmd.IsSet(name) {
			o.Flags = append(o.Flags, "--"+name, value)
		}
	}
	if cmd.Bool("allow-repaired") {
		o.Policy.AllowRepaired, o.Flags = true, append(o.Flags, "--allow-repaired")
	}
	return o, nil
}

// policyFlags each say a part of what a policy's file does.
var policyFlags = []string{"prescale", "window", "dtype", "gate", "backend"}

func parsePolicy(cmd *cli.Command) (p gate.Policy, err error) {
	for _, name := range policyFlags {
		if !cmd.IsSet(name) {
			continue
		}
		if cmd.IsSet("policy") {
			return p, fmt.Errorf("--policy states the whole gate; put --%s in it, or leave it out", name)
		}
		if err := cmp.Or(setPolicy(&p, name, cmd.String(name)), p.Validate()); err != nil {
			return p, fmt.Errorf("--%s %q: %w", name, cmd.String(name), err)
		}
	}
	if cmd.IsSet("policy") {
		return gate.ReadPolicy(cmd.String("policy"))
	}
	return p, nil
}

func setPolicy(p *gate.Policy, flag, value string) (err error) {
	var w profile.Window
	switch flag {
	case "prescale":
		w, err = profile.ParsePrescale(value)
		p.Prescale = gate.RuleOf(w).Prescale
	case "window":
		w, err = profile.ParseWindow(value)
		p.Window = gate.RuleOf(w).Window
	case "dtype":
		p.DType = strings.ToLower(value)
	case "backend":
		p.Backend = value
	case "gate":
		p.Kinds = append(p.Kinds, splitList[profile.Kind](value)...)
	}
	if value == "" { // as from an unset shell variable
		return cmp.Or(err, errors.New("it is empty"))
	}
	return err
}

// A reportMode says what a report means for the exit status.
type reportMode int

const (
	modeReport reportMode = iota // nothing
	modeRun                      // a gate if one was asked for; NaN, inf, a clamp and a partial profile always count
	modeCheck                    // always a gate, by default plain f16
)

// print writes the report of saved profiles to cmd's stdout, and returns the
// error that carries the exit status. It stops when ctx ends.
func (o reportOptions) print(ctx context.Context, cmd *cli.Command, mode reportMode, paths ...string) error {
	o.Gated = o.Gated || mode == modeCheck
	summary, err := reports.Summarize(ctx, paths, o.Options)
	if err != nil {
		return err
	}
	if err := o.format.Write(cmd.Root().Writer, summary); err != nil {
		return err
	}
	if mode != modeReport && o.Gated {
		tellGitHub(cmd, summary)
	}
	verdict, reason := summary.Outcome()
	// A shard that did its share is no error, or every job of a CI matrix would fail.
	if mode == modeReport || verdict == profile.Unjudged && !o.Gated && summary.Runs[0].Run.LacksOnlyShards() {
		return nil
	}
	return verdictError(verdict, reason)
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
