//go:build cgo && unix

package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/llama"
)

// engineFlags returns the flags that say how a model is run, with findFlags.
func engineFlags() []cli.Flag { return slices.Concat(basicFlags(), placementFlags(), graphFlags()) }

// withoutParallel is for a command that runs each chunk alone, and so has -np among the ignoredFlags.
func withoutParallel(flags []cli.Flag) []cli.Flag {
	return slices.DeleteFunc(flags, func(f cli.Flag) bool { return f.Names()[0] == "np" })
}

// basicFlags returns the engine's flags that a profile repeats as they were given. It
// has the others from [llama.Options.FurtherFlags].
func basicFlags() []cli.Flag {
	return append(findFlags(),
		engineList("device", "use the GPUs in `LIST`, or none for the CPU alone (default: every GPU)", "dev"),
		engineText("ngl", "put `N` layers on the GPU, or all (default: as many as fit)", "gpu-layers", "n-gpu-layers"),
		engineText("fit", "keep on the CPU what does not fit the GPU: `on` or off (default: on)"),
		engineText("fitt", "leave `MIB` free on each GPU when fitting (default: 1024)", "fit-target"),
		engineText("ts", "split the model among GPUs in these `SHARES`, such as 3,1", "tensor-split"),
		engineNumber("c", "cut prompts into chunks of `N` tokens, or 0 for the trained context (default: "+
			"a prompt that fits the trained context and 32768 runs whole; a longer one is cut at 4096)", "ctx-size"),
		engineNumber("b", "run at most `N` tokens in a batch", "batch-size"),
		engineNumber("ub", "run `N` tokens in a graph (default: 512 on the CPU, 2048 on a GPU)", "ubatch-size"),
		engineNumber("np", "run up to `N` prompts or chunks in one batch (default: as many as fill it)", "parallel"),
		engineNumber("t", "use `N` threads (default: every core)", "threads"),
		engineNumber("n", "generate up to `N` tokens after each prompt, greedily, or -1 to go on to the end",
			"predict", "n-predict"),
		engineText("fa", "flash attention: `on`, off or auto (default: auto)", "flash-attn"),
		engineText("ctk", "keep the cache's K as `TYPE` (default: f16)", "cache-type-k"),
		engineText("ctv", "keep the cache's V as `TYPE` (default: f16)", "cache-type-v"),
	)
}

func engineText(name, usage string, aliases ...string) *cli.StringFlag {
	return &cli.StringFlag{Name: name, Aliases: aliases, Usage: usage, Local: true, Category: engineCategory}
}

func engineList(name, usage string, aliases ...string) *cli.StringSliceFlag {
	return &cli.StringSliceFlag{Name: name, Aliases: aliases, Usage: usage, Local: true, Category: engineCategory}
}

func engineSwitch(name, usage string, aliases ...string) *cli.BoolFlag {
	return &cli.BoolFlag{Name: name, Aliases: aliases, Usage: usage, Local: true, Category: engineCategory}
}

func engineNumber(name, usage string, aliases ...string) *cli.IntFlag {
	return &cli.IntFlag{
		Name: name, Aliases: aliases,
		Usage: usage, Local: true, Category: engineCategory, HideDefault: true, Config: cli.IntegerConfig{Base: 10},
	}
}

// parseEngineFlags returns the options, less the engine and the model.
func parseEngineFlags(cmd *cli.Command) (llama.Options, error) {
	o := llama.Options{
		Devices: listItems(cmd, "device"),
		Context: cmd.Int("c"), Batch: cmd.Int("b"), Ubatch: cmd.Int("ub"), Threads: cmd.Int("t"),
		Generate: cmd.Int("n"), Parallel: cmd.Int("np"),
		Flash: onOrOff(cmd.String("fa")), CacheK: cmd.String("ctk"), CacheV: cmd.String("ctv"),
	}
	if o.Threads == -1 { // llama.cpp's spelling of the default
		o.Threads = 0
	}
	if o.Parallel == -1 { // likewise
		o.Parallel = 0
	}
	if o.Context < 0 {
		return o, fmt.Errorf("-c %d: give a number of tokens, or 0 for the trained context", o.Context)
	}
	if o.Context == 0 && cmd.IsSet("c") {
		o.Context = llama.TrainedContext
	}
	if o.Generate == -2 { // llama.cpp's "until the context is full"
		o.Generate = llama.UntilEnd
	}
	err := cmp.Or(parseGPULayers(cmd, &o), parseShares(cmd, &o), parsePlacement(cmd, &o), parseGraphFlags(cmd, &o))
	return o, cmp.Or(err, o.Validate())
}

func parseGPULayers(cmd *cli.Command, o *llama.Options) error {
	o.GPULayers = llama.AllLayers
	switch layers := cmd.String("ngl"); layers {
	case "", "auto", "-1":
		return parseFit(cmd, o)
	case "all", "-2":
		return nil
	default:
		n, err := strconv.ParseUint(layers, 10, 31)
		if err != nil {
			return fmt.Errorf("-ngl %s: give a number of layers, all or auto", layers)
		}
		o.GPULayers = int(n)
		return nil
	}
}

func parseFit(cmd *cli.Command, o *llama.Options) error {
	switch onOrOff(cmd.String("fit")) {
	case "off":
		return nil
	case "", "on":
	default:
		return fmt.Errorf("--fit %s: give on or off", cmd.String("fit"))
	}
	o.Fit = &llama.Fit{}
	for _, margin := range perGPU(cmd.String("fitt")) {
		n, err := strconv.ParseUint(margin, 10, 31)
		if err != nil {
			return fmt.Errorf("-fitt %s: give a number of MiB, or one for each GPU", cmd.String("fitt"))
		}
		o.Fit.Margins = append(o.Fit.Margins, int(n))
	}
	return nil
}

func parseShares(cmd *cli.Command, o *llama.Options) error {
	for _, share := range perGPU(cmd.String("ts")) {
		f, ok := parseFinite(share)
		if !ok || f < 0 {
			return fmt.Errorf("-ts %s: give a share for each GPU, such as 3,1", cmd.String("ts"))
		}
		o.TensorSplit = append(o.TensorSplit, f)
	}
	return nil
}

// perGPU splits a list that has an item for each GPU.
func perGPU(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == '/' })
}

func parseFinite(text string) (float32, bool) {
	f, err := strconv.ParseFloat(text, 32)
	return float32(f), err == nil && !math.IsNaN(f) && !math.IsInf(f, 0)
}
