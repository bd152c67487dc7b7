//go:build cgo

package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
)

// engineFlags returns the flags that say how a model is run, with findFlags.
func engineFlags() []cli.Flag {
	text := func(name, usage string, aliases ...string) cli.Flag {
		return &cli.StringFlag{Name: name, Aliases: aliases, Usage: usage, Local: true, Category: engineCategory}
	}
	number := func(name, usage string, aliases ...string) cli.Flag {
		return &cli.IntFlag{
			Name: name, Aliases: aliases,
			Usage: usage, Local: true, Category: engineCategory, HideDefault: true, Config: cli.IntegerConfig{Base: 10},
		}
	}
	return append(findFlags(),
		&cli.StringSliceFlag{
			Name: "device", Aliases: []string{"dev"}, Local: true, Category: engineCategory,
			Usage: "use the GPUs in `LIST`, or none for the CPU alone (default: every GPU)",
		},
		&cli.StringSliceFlag{
			Name: "lora", Local: true, Category: engineCategory,
			Usage: "apply the LoRA adapter in `FILE`",
		},
		text("ngl", "put `N` layers on the GPU (default: all)", "gpu-layers", "n-gpu-layers"),
		text("ts", "split the model among GPUs in these `SHARES`, such as 3,1", "tensor-split"),
		number("c", "cut prompts into chunks of `N` tokens (default: "+
			"a prompt that fits the trained context and 32768 runs whole; a longer one is cut at 4096)", "ctx-size"),
		number("b", "run at most `N` tokens in a batch", "batch-size"),
		number("ub", "run `N` tokens in a graph (default: 512 on the CPU, 2048 on a GPU)", "ubatch-size"),
		number("t", "use `N` threads (default: every core)", "threads"),
		number("n", "generate up to `N` tokens after each prompt, greedily", "predict", "n-predict"),
		text("fa", "flash attention: `on`, off or auto (default: auto)", "flash-attn"),
		text("ctk", "keep the cache's K as `TYPE` (default: f16)", "cache-type-k"),
		text("ctv", "keep the cache's V as `TYPE` (default: f16)", "cache-type-v"),
	)
}

// parseEngineFlags returns the options, less the engine and the model.
func parseEngineFlags(cmd *cli.Command) (llama.Options, error) {
	o := llama.Options{
		Adapters: cmd.StringSlice("lora"), Devices: listItems(cmd, "device"), GPULayers: llama.AllLayers,
		Context: cmd.Int("c"), Batch: cmd.Int("b"), Ubatch: cmd.Int("ub"), Threads: cmd.Int("t"),
		Generate: cmd.Int("n"),
		Flash:    cmd.String("fa"), CacheK: cmd.String("ctk"), CacheV: cmd.String("ctv"),
	}
	if o.Threads == -1 { // llama.cpp's spelling of the default
		o.Threads = 0
	}
	switch o.Flash {
	case "1", "true", "enabled":
		o.Flash = "on"
	case "0", "false", "disabled":
		o.Flash = "off"
	case "-1":
		o.Flash = "auto"
	}
	layers := cmd.String("ngl")
	if !slices.Contains([]string{"", "all", "auto", "-1"}, layers) {
		n, err := strconv.ParseUint(layers, 10, 31)
		if err != nil {
			return o, fmt.Errorf("-ngl %s: give a number of layers, or all", layers)
		}
		o.GPULayers = int(n)
	}
	for share := range strings.FieldsFuncSeq(cmd.String("ts"), func(r rune) bool { return r == ',' || r == '/' }) {
		f, err := strconv.ParseFloat(share, 32)
		if err != nil || !(f >= 0) || math.IsInf(f, 0) {
			return o, fmt.Errorf("-ts %s: give a share for each GPU, such as 3,1", cmd.String("ts"))
		}
		o.TensorSplit = append(o.TensorSplit, float32(f))
	}
	for _, path := range o.Adapters {
		if _, err := gguf.Open(path); err != nil {
			return o, fmt.Errorf("--lora: %w", err)
		}
	}
	return o, o.Validate()
}
