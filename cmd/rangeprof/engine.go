//go:build cgo

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/render"
)

func engineCommand() *cli.Command {
	return &cli.Command{
		Name:      "engine",
		Usage:     "show which llama.cpp is used, and its devices",
		ArgsUsage: "[install]",
		Description: `The engine is the first of: --llama or RANGEPROF_LLAMA, the llama.cpp whose programs are
on PATH, and the managed copy. "engine install" installs the managed copy now; otherwise
the first run that finds no engine does.

Example:
   rangeprof engine --llama ~/llama.cpp/build`,
		Flags:  findFlags(),
		Action: showEngine,
	}
}

func showEngine(ctx context.Context, cmd *cli.Command) error {
	var found install.Engine
	var err error
	switch strings.Join(cmd.Args().Slice(), " ") {
	case "":
		found, err = findEngine(ctx, cmd)
	case "install":
		found, err = install.Install(ctx, installOptions(cmd), install.Pinned)
	default:
		err = usageError(cmd, errors.New(`the only argument is "install"`))
	}
	if err != nil {
		return err
	}
	hash, err := found.Hash()
	if err != nil {
		return err
	}
	engine := llama.EngineOf(found)
	engine.Servers = listItems(cmd, "rpc")
	devices, err := engine.Devices(ctx, childOptions(cmd))
	if err != nil {
		return withEngineLog(cmd, err)
	}

	w := tabwriter.NewWriter(cmd.Root().Writer, 0, 0, 3, ' ', 0)
	build := cmp.Or(strings.TrimSpace(found.Build+" "+found.Commit), "of unknown build")
	fmt.Fprintf(w, "llama.cpp\t%s\n", render.Printable(build))
	fmt.Fprintf(w, "library\t%s (%s)\n", render.Printable(found.Library), found.Source)
	fmt.Fprintf(w, "hash\t%s\n", hash)
	for _, d := range devices {
		fmt.Fprintf(w, "%s\t%s", render.Printable(d.Name), render.Printable(strings.TrimSpace(d.Description)))
		if d.GPU {
			fmt.Fprintf(w, ", %d of %d MiB free", d.Free>>20, d.Total>>20)
		}
		fmt.Fprintln(w)
	}
	return w.Flush()
}
