//go:build cgo && unix

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/hub"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/prompt"
)

// inputFlags returns the flags that name a model and its prompts.
func inputFlags() []cli.Flag {
	model := []cli.Flag{
		&cli.StringFlag{
			Name: "m", Aliases: []string{"model"}, Local: true, OnlyOnce: true,
			Usage: "the model's GGUF `FILE`, if it is not the argument",
		},
		&cli.StringFlag{
			Name: "hf", Aliases: []string{"hf-repo", "hfr"}, Local: true, OnlyOnce: true,
			Usage: "the model in Hugging Face's `OWNER/REPO[:QUANT]`",
		},
		&cli.StringFlag{
			Name: "hff", Aliases: []string{"hf-file"}, Local: true, OnlyOnce: true,
			Usage: "take the `FILE` of that repository, whatever its quant",
		},
		&cli.StringFlag{
			Name: "hft", Aliases: []string{"hf-token"}, Local: true,
			Usage: "give Hugging Face this `TOKEN` (default: HF_TOKEN, or the saved one)",
		},
		&cli.BoolFlag{Name: autoChatFlag, Local: true, Hidden: true},
	}
	return slices.Concat(model, promptFlags())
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
	downloadLast := cmd.IsSet("hf") && !cmd.Bool(autoChatFlag)
	if !downloadLast {
		if err := w.openModel(ctx, cmd, path); err != nil {
			return w, err
		}
		if err := w.chooseChat(cmd); err != nil {
			return w, err
		}
	}
	if w.options.Vision, err = readVision(cmd); err != nil {
		return w, err
	}
	if err := w.readPrompts(ctx, cmd); err != nil {
		return w, err
	}
	if downloadLast {
		if err := w.openModel(ctx, cmd, path); err != nil {
			return w, err
		}
	}
	return w, w.findEngine(ctx, cmd)
}

// openModel opens the model that modelArgument names, and downloads it if need be.
func (w *workload) openModel(ctx context.Context, cmd *cli.Command, path string) (err error) {
	if cmd.IsSet("hf") {
		o := installOptions(cmd)
		path, err = hub.Resolve(ctx, path, hub.Options{
			File: cmd.String("hff"), Token: cmd.String("hft"), Offline: o.Offline, Log: o.Log, Progress: o.Progress,
		})
		if err != nil {
			return err
		}
	}
	w.model, err = w.options.OpenModel(path)
	return err
}

// chooseChat turns on -cnv where a pasted program would: if there is a chat template.
func (w *workload) chooseChat(cmd *cli.Command) error {
	_, hasTemplate := w.model.Text("tokenizer.chat_template")
	hasTemplate = hasTemplate || cmd.IsSet("chat-template") || cmd.IsSet("chat-template-file")
	if !cmd.Bool(autoChatFlag) || !hasTemplate || cmd.Bool("no-cnv") {
		return nil
	}
	return cmd.Set("cnv", "true")
}

// findEngine completes the options of a workload that has its model.
func (w *workload) findEngine(ctx context.Context, cmd *cli.Command) (err error) {
	if err := refuseProjector(w.model); err != nil {
		return err
	}
	if w.engine, err = findEngine(ctx, cmd); err != nil {
		return err
	}
	w.options.Engine = llama.EngineOf(w.engine)
	w.options.Model = w.model.Files[0]
	w.options.Servers = listItems(cmd, "rpc")
	return nil
}

func modelArgument(cmd *cli.Command) (string, error) {
	if cmd.IsSet("hff") && !cmd.IsSet("hf") {
		return "", usageError(cmd, errors.New("-hff names a file of a repository; name that with -hf"))
	}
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
