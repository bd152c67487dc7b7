//go:build cgo && unix

package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/synth"
)

func demoCommand() *cli.Command {
	return &cli.Command{
		Name:  "demo",
		Usage: "profile a tiny synthetic model that overflows f16",
		Description: `Writes a model with random weights and one activation planted at 9.1e4, and profiles it
like any other. Exits 0 whatever the report shows.

Example:
   rangeprof demo --save-model demo.gguf -o demo.arrow`,
		Flags: slices.Concat([]cli.Flag{
			&cli.StringFlag{Name: "save-model", Usage: "keep the model as `FILE`, which must not exist"},
		}, recordFlags(), reportFlags(), engineFlags()),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			if cmd.Args().Present() {
				return usageError(cmd, errors.New("demo takes no arguments"))
			}
			dir, err := os.MkdirTemp("", "rangeprof-demo")
			if err != nil {
				return err
			}
			defer os.RemoveAll(dir)
			return profileModel(ctx, cmd, modeReport, func() (workload, error) { return demoWorkload(ctx, cmd, dir) })
		},
	}
}

func demoWorkload(ctx context.Context, cmd *cli.Command, dir string) (w workload, err error) {
	if w.options, err = parseEngineFlags(cmd); err != nil {
		return w, err
	}
	spec := synth.Demo()
	path := filepath.Join(dir, spec.Name+".gguf")
	if cmd.IsSet("save-model") {
		path = cmd.String("save-model")
	}
	if err := spec.WriteNew(path); err != nil {
		return w, err
	}
	if w.model, err = gguf.Open(path); err != nil {
		return w, err
	}
	w.prompts = []prompt.Prompt{{Text: synth.DemoPrompt}}
	return w, w.findEngine(ctx, cmd)
}
