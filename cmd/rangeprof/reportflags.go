package main

import (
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
	gateFlag := func(name, usage string) cli.Flag {
		return &cli.StringFlag{Name: name, Usage: usage, Local: true, OnlyOnce: true, Category: gateCategory}
	}
	return []cli.Flag{
		formatFlag(new(reports.Summary)),
		&cli.StringFlag{
			Name: "show", Value: string(profile.Input), Local: true,
			Usage: "show a table for `KINDS`: input, or all",
		},
		&cli.StringFlag{Name: "by", Local: true, Usage: "regroup the tables by `KEY`: " + listed(profile.Bys)},
		gateFlag("prescale", "gate on inputs, block sums and results in f16 at `FACTOR`: 2^-6, 1/64 or 0.015625"),
		gateFlag("window", "gate on the window `LOW,HIGH`"),
		gateFlag("dtype", "gate on the window of `TYPE`: "+listed(profile.DTypes())+" (default: f16)"),
		gateFlag("gate", "gate on inputs and these `KINDS` only, such as output,score, or input, or all"),
		gateFlag("backend", "gate on what the backend `NAME` narrows: "+listed(backendNames())),
		gateFlag("cache-type", "gate on K and V as if their cache had `TYPE`: "+listed(gate.CacheTypes())),
		gateFlag("policy", "gate on the TOML policy in `FILE`"),
		&cli.BoolFlag{
			Name: "allow-repaired", Local: true, Category: gateCategory,
			Usage: "do not fail on overflows that rangeprof recomputed",
		},
	}
}

// backendNames lists what --backend takes.
func backendNames() []string { return append(gate.BackendFlags(), gate.AllBackends) }

const gateCategory = "Gate"

// parseReportFlags checks reportFlags, which is best done before any work.
func parseReportFlags(cmd *cli.Command) (o reports.Options, err error) {
	o.ShowAll = cmd.String("show") == "all"
	if !o.ShowAll && cmd.String("show") != string(profile.Input) {
		return o, fmt.Errorf("--show %q: give input or all", cmd.String("show"))
	}
	o.By = profile.By(cmd.String("by"))
	if cmd.IsSet("by") && !slices.Contains(profile.Bys, o.By) {
		return o, fmt.Errorf("--by %q: give one of %s", o.By, listed(profile.Bys))
	}
	if o.Policy, err = parsePolicy(cmd); err != nil {
		return o, err
	}
	o.Gated = cmd.IsSet("policy") || slices.ContainsFunc(policyFlags, cmd.IsSet)
	for _, name := range slices.Concat(policyFlags, []string{"policy", "show", "by"}) {
		value := cmd.String(name)
		if name == "policy" {
			value = filepath.Base(value)
		}
		if cmd.IsSet(name) {
			o.Flags = append(o.Flags, "--"+name, value)
		}
	}
	if cmd.Bool("allow-repaired") {
		o.Policy.AllowRepaired = true
		o.Flags = append(o.Flags, "--allow-repaired")
	}
	return o, nil
}

// withDefaultGate gives options that state no gate that of a bare check.
func withDefaultGate(o reports.Options) reports.Options {
	policy := gate.DefaultPolicy()
	policy.AllowRepaired = o.Policy.AllowRepaired
	o.Policy = policy
	o.Gated = true
	return o
}

// policyFlags each say a part of what a policy's file does.
var policyFlags = []string{"prescale", "window", "dtype", "gate", "backend", "cache-type"}

func parsePolicy(cmd *cli.Command) (p gate.Policy, err error) {
	for _, name := range policyFlags {
		if !cmd.IsSet(name) {
			continue
		}
		if cmd.IsSet("policy") {
			return p, fmt.Errorf("--policy states the whole gate; put --%s in it, or leave it out", name)
		}
		err := setPolicy(&p, name, cmd.String(name))
		if err == nil {
			err = p.Validate()
		}
		if err != nil {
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
	case "cache-type":
		p.CacheType = strings.ToLower(value)
	case "backend":
		p.Backend = value
	case "gate":
		p.Kinds = append(p.Kinds, splitList[profile.Kind](value)...)
	}
	if value == "" && err == nil { // as from an unset shell variable
		return errors.New("it is empty")
	}
	return err
}
