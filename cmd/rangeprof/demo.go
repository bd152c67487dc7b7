//go:build cgo && unix

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/fix"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/synth"
)

func demoCommand() *cli.Command {
	return &cli.Command{
		Name:  "demo",
		Usage: "profile a tiny synthetic model that overflows f16, and mend it",
		Description: `Writes a model with random weights and one activation planted at 9.1e4, and profiles it
like any other. Then it shows what fix makes of it. Exits 0 whatever the report shows.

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
			return demo(ctx, cmd, dir)
		},
	}
}

func demo(ctx context.Context, cmd *cli.Command, dir string) error {
	var w workload
	err := profileModel(ctx, cmd, modeReport, func() (_ workload, err error) {
		w, err = demoWorkload(ctx, cmd, dir)
		return w, err
	})
	// Any other format is one document, and fix refuses some options.
	if err != nil || cmd.String("format") != "text" || fix.CheckOptions(w.options) != nil {
		return err
	}
	name := filepath.Base(w.model.Files[0])
	fixed := strings.TrimSuffix(name, ".gguf") + "-fixed.gguf"
	result, err := runFix(ctx, cmd, fix.Job{Policy: fix.EveryKind(), Out: filepath.Join(dir, fixed)}, w)
	if err != nil {
		return err
	}
	fmt.Fprint(cmd.Root().Writer, "\nNext, rangeprof fix mends the model, in a temporary folder:\n\n")
	return render.Write(cmd.Root().Writer, result, "text")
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
