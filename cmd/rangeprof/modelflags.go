//go:build cgo

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/hub"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/prompt"
)

// inputFlags returns the flags that name a model and its prompts.
func inputFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{
			Name: "m", Aliases: []string{"model"}, Local: true, OnlyOnce: true,
			Usage: "the model's GGUF `FILE`, if it is not the argument",
		},
		&cli.StringFlag{
			Name: "hf", Aliases: []string{"hf-repo"}, Local: true, OnlyOnce: true,
			Usage: "the model in Hugging Face's `OWNER/REPO[:QUANT]`",
		},
		&cli.StringSliceFlag{
			Name: "prompt", Aliases: []string{"f", "file"}, Local: true,
			Usage: "read a prompt from `FILE`: text, .jsonl, a folder, or - for stdin",
		},
		&cli.StringSliceFlag{Name: "p", Local: true, Usage: "use `TEXT` as a prompt"},
	}
}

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

// A workload is a model, its prompts and the engine that will run them.
type workload struct {
	options llama.Options
	engine  install.Engine
	model   *gguf.Model
	prompts []prompt.Prompt
}

// readWorkload reads inputFlags and engineFlags. It finds the mistakes that it
// can before anything is downloaded.
func readWorkload(ctx context.Context, cmd *cli.Command) (w workload, err error) {
	if w.options, err = parseEngineFlags(cmd); err != nil {
		return w, err
	}
	path, err := modelArgument(cmd)
	if err != nil {
		return w, err
	}
	if !cmd.IsSet("hf") {
		if w.model, err = gguf.Open(path); err != nil {
			return w, err
		}
	}
	if w.prompts, err = readPrompts(ctx, cmd); err != nil {
		return w, err
	}
	if cmd.IsSet("hf") {
		o := installOptions(cmd)
		path, err = hub.Resolve(ctx, path, hub.Options{Offline: o.Offline, Log: o.Log, Progress: o.Progress})
		if err != nil {
			return w, err
		}
		if w.model, err = gguf.Open(path); err != nil {
			return w, err
		}
	}
	return w, w.findEngine(ctx, cmd)
}

// findEngine completes the options of a workload that has its model.
func (w *workload) findEngine(ctx context.Context, cmd *cli.Command) (err error) {
	if w.engine, err = findEngine(ctx, cmd); err != nil {
		return err
	}
	w.options.Engine = llama.EngineOf(w.engine)
	w.options.Model = w.model.Files[0]
	w.options.Servers = listItems(cmd, "rpc")
	return nil
}

func modelArgument(cmd *cli.Command) (string, error) {
	models := cmd.Args().Slice()
	for _, flag := range []string{"m", "hf"} {
		if cmd.IsSet(flag) {
			models = append(models, cmd.String(flag))
		}
	}
	switch len(models) {
	case 0:
		return "", usageError(cmd, errors.New("name a model or a command"))
	case 1:
		return models[0], nil
	}
	err := fmt.Errorf("%q and %q would be two models; put --prompt before each prompt, or name their folder",
		models[0], models[1])
	return "", usageError(cmd, err)
}

// readPrompts returns the prompts of files, then the literal ones.
func readPrompts(ctx context.Context, cmd *cli.Command) (prompts []prompt.Prompt, err error) {
	if files := cmd.StringSlice("prompt"); len(files) > 0 {
		// A read from a terminal or a pipe can wait for ever, and cannot be cancelled.
		type result struct {
			prompts []prompt.Prompt
			err     error
		}
		read := make(chan result, 1)
		go func() {
			prompts, err := prompt.Read(files, cmd.Root().Reader)
			read <- result{prompts, err}
		}()
		select {
		case r := <-read:
			prompts = r.prompts
			err = r.err
		case <-ctx.Done():
			err = errors.New("interrupted while reading the prompt")
		}
		if err != nil {
			return nil, err
		}
	}
	for _, text := range cmd.StringSlice("p") {
		p, err := prompt.Literal(text)
		if err != nil {
			return nil, err
		}
		prompts = append(prompts, p)
	}
	if len(prompts) == 0 {
		return nil, usageError(cmd, errors.New("give a prompt, with --prompt FILE or -p TEXT"))
	}
	return prompts, nil
}
