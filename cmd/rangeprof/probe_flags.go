//go:build cgo && unix

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/internal/probe/devices"
	probereport "github.com/rangeprof/rangeprof/internal/probe/report"
	"github.com/rangeprof/rangeprof/profile"
)

const narrowingUsage = "a prescale, f16, f32, tensor or column, which +clamp and +f16sum may follow"

func newListFlag(name, usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: name, Usage: usage, Local: true}
}

func adapterFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "adapter", Local: true,
		Usage: "use the WebGPU adapter with `TEXT` in its name (default: the fastest)",
	}
}

// probeFlags returns the flags that backend, sweep and replay share.
func probeFlags(defaultDevices string) []cli.Flag {
	return append(findFlags(), formatFlag(new(probereport.Probe)), adapterFlag(),
		&cli.FloatFlag{
			Name: "max-nmse", Value: probe.DefaultLimit, Local: true, OnlyOnce: true,
			Usage: "call a result wrong above an NMSE of `LIMIT`",
		},
		&cli.StringSliceFlag{
			Name: "device", Aliases: []string{"dev"}, Local: true, Category: engineCategory,
			Usage: "probe the devices in `LIST`; none is the CPU (default: " + defaultDevices + ")",
		},
		&cli.IntFlag{
			Name: "t", Aliases: []string{"threads"}, Local: true, Category: engineCategory, HideDefault: true,
			Usage: "use `N` threads (default: every core)",
		},
	)
}

// A prober holds the values of probeFlags, and the report that they lead to.
type prober struct {
	cmd    *cli.Command
	setup  devices.Setup
	report probereport.Probe
}

// newProber reads the flags that cmd has of probeFlags, and from the flag named
// narrowings how to run our kernel.
func newProber(cmd *cli.Command, narrowings, fallback string) (p *prober, err error) {
	p = &prober{cmd: cmd, setup: devices.Setup{Adapter: cmd.String("adapter")}}
	p.setup.Devices = listItems(cmd, "device")
	p.setup.Threads = cmd.Int("t")
	if p.setup.Limit, err = nmseLimit(cmd); err != nil {
		return nil, err
	}
	if p.setup.Threads == -1 { // llama.cpp's spelling of the default
		p.setup.Threads = 0
	}
	if err := (llama.Options{Threads: p.setup.Threads}).Validate(); err != nil {
		return nil, err
	}
	p.report = probereport.Probe{Limit: p.setup.Limit, Version: version()}
	p.setup.Narrowings, err = parseList(cmd, narrowings, devices.ParseNarrowing, fallback)
	return p, err
}

// nmseLimit reads --max-nmse, for probes and proofs alike.
func nmseLimit(cmd *cli.Command) (float64, error) {
	if !cmd.IsSet("max-nmse") {
		return probe.DefaultLimit, nil
	}
	limit := cmd.Float("max-nmse")
	if !(limit > 0 && limit < 1) {
		return 0, fmt.Errorf("--max-nmse %g: give a number between 0 and 1, which is the NMSE of a result of zeros",
			limit)
	}
	return limit, nil
}

// listOr returns the items of a flag, or else those of the fallback.
func listOr(cmd *cli.Command, name, fallback string) []string {
	if cmd.IsSet(name) {
		return listItems(cmd, name)
	}
	return strings.FieldsFunc(fallback, func(r rune) bool { return r == ',' })
}

// parseList parses what listOr returns, and drops repeats.
func parseList[T comparable](
	cmd *cli.Command, name string, parse func(string) (T, error), fallback string,
) (values []T, err error) {
	for _, text := range listOr(cmd, name, fallback) {
		v, err := parse(text)
		if err != nil {
			return nil, fmt.Errorf("--%s %q: %w", name, text, err)
		}
		if !slices.Contains(values, v) {
			values = append(values, v)
		}
	}
	return values, nil
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return 0, errors.New("give a whole number from 1")
	}
	return n, nil
}

func parseMagnitude(text string) (float64, error) {
	v, err := strconv.ParseFloat(text, 64)
	if err != nil || !(v >= 0x1p-126 && v <= math.MaxFloat32) {
		return 0, errors.New("give a magnitude that fits f32, such as 9.1e4")
	}
	return v, nil
}

// kernelDefaults are the values of the flags that choose kernels, where those
// are not given.
type kernelDefaults struct{ ops, types, tokens, k, rows string }

func (d kernelDefaults) flags() []cli.Flag {
	return []cli.Flag{
		newListFlag("ops", "probe the ops in `LIST`; dense is MUL_MAT, and routed is MUL_MAT_ID (default: "+d.ops+")"),
		newListFlag("types", "probe the weight types in `LIST`, or all (default: "+d.types+")"),
		newListFlag("tokens", "probe a batch of each size in `LIST` (default: "+d.tokens+")"),
		&cli.StringFlag{
			Name: "k", Local: true, OnlyOnce: true,
			Usage: "make each row of the weights `N` long (default: " + d.k + ")",
		},
		&cli.StringFlag{
			Name: "rows", Local: true, OnlyOnce: true,
			Usage: "give the weights `N` rows (default: " + d.rows + ")",
		},
	}
}

// kernels returns the kernels that the flags choose.
func (d kernelDefaults) kernels(cmd *cli.Command) ([]probe.Kernel, error) {
	g := probe.Grid{Ops: listOr(cmd, "ops", d.ops), Types: listOr(cmd, "types", d.types)}
	var err error
	if g.Tokens, err = parseList(cmd, "tokens", parseCount, d.tokens); err != nil {
		return nil, err
	}
	for _, f := range []struct {
		name, text string
		value      *int
	}{{"k", d.k, &g.K}, {"rows", d.rows, &g.Rows}} {
		if cmd.IsSet(f.name) {
			f.text = cmd.String(f.name)
		}
		if *f.value, err = parseCount(f.text); err != nil {
			return nil, fmt.Errorf("--%s %q: %w", f.name, f.text, err)
		}
	}
	return g.Kernels()
}

// useEngine makes the engine's devices take part.
func (p *prober) useEngine(found install.Engine) error {
	engine := llama.EngineOf(found)
	engine.Servers = listItems(p.cmd, "rpc")
	described, err := describeEngine(found)
	p.setup.Engine = &engine
	p.report.Engine = &described
	return err
}

// namesEngine reports whether a flag asks for the engine.
func (p *prober) namesEngine() bool {
	return slices.ContainsFunc([]string{"llama", "device", "rpc"}, p.cmd.IsSet)
}

// needEngine is useEngine for the engine that a run would use.
func (p *prober) needEngine(ctx context.Context) error {
	found, err := findEngine(ctx, p.cmd)
	if err != nil {
		return err
	}
	return p.useEngine(found)
}

// engineUnlessWebGPU is needEngine, unless only our kernel was asked for.
func (p *prober) engineUnlessWebGPU(ctx context.Context) error {
	webgpu := p.setup.Narrowings != nil
	switch {
	case webgpu && !p.namesEngine():
		return nil
	case !webgpu && p.cmd.IsSet("adapter"):
		return errors.New("--adapter is for --webgpu; name the engine's device with --device")
	}
	return p.needEngine(ctx)
}

// runProbe runs the items on the devices of p.
func runProbe[Item, Result any](
	ctx context.Context, p *prober, kind devices.Probe[Item, Result], items []Item,
) (*probe.Table[Item, Result], error) {
	progress := &bar{title: "probes", option: progressbar.OptionShowCount()}
	table, err := kind.Run(ctx, p.setup, items, devices.Options{Options: childOptions(p.cmd), Progress: progress.set})
	progress.clear()
	if err != nil {
		return nil, withEngineLog(p.cmd, err)
	}
	for _, c := range table.Targets {
		if e := p.report.Engine; !c.WebGPU {
			e.Devices = append(e.Devices, profile.Device{Name: c.Name, Description: c.Description})
		}
	}
	return table, nil
}
