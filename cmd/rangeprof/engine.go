//go:build cgo && unix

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
	"github.com/rangeprof/rangeprof/internal/render/words"
)

func engineCommand() *cli.Command {
	return &cli.Command{
		Name:      "engine",
		Usage:     "show which llama.cpp is used, and its devices",
		ArgsUsage: "[install [latest | BUILD]]",
		Description: `The engine is the first of: --llama or RANGEPROF_LLAMA, the llama.cpp whose programs are
on PATH, and the managed copy. The first run that finds no engine installs the managed copy,
as "engine install" does. After that it changes only if you name "latest", a build or a variant.

Examples:
   rangeprof engine --llama ~/llama.cpp/build
   rangeprof engine install latest
   rangeprof engine install b9222 --variant vulkan`,
		Flags: append(findFlags(), &cli.StringFlag{
			Name: "variant", Local: true, OnlyOnce: true,
			Usage: "install the build for `BACKEND`: cuda, rocm or vulkan (default: the best for this machine)",
		}),
		Action: showEngine,
	}
}

// installEngine also says if runs will not use what it installed.
func installEngine(ctx context.Context, cmd *cli.Command) (install.Engine, error) {
	o := installOptions(cmd)
	managed, err := install.Manage(ctx, o, cmd.Args().Get(1), cmd.String("variant"))
	if err != nil {
		return managed, err
	}
	used, err := install.Find(ctx, install.Options{Offline: true})
	if err == nil && used.Library != managed.Library {
		fmt.Fprintf(o.Log, "Runs still use %q, from %s. To use the managed copy, give --llama the folder %q.\n",
			used.Library, used.Source, managed.Dir)
	}
	return managed, nil
}

func showEngine(ctx context.Context, cmd *cli.Command) error {
	var found install.Engine
	var err error
	switch {
	case cmd.Args().First() == "install" && cmd.NArg() == 2 && cmd.Args().Get(1) == "":
		err = errors.New("the build is empty; give latest or a build, or leave it out") // as from an unset variable
	case cmd.Args().First() == "install" && cmd.NArg() <= 2:
		found, err = installEngine(ctx, cmd)
	case cmd.Args().Present() || cmd.IsSet("variant"):
		err = usageError(cmd, errors.New(`write "engine", or "engine install" with at most a build and --variant`))
	default:
		found, err = findEngine(ctx, cmd)
	}
	if err != nil {
		return err
	}
	described, err := describeEngine(found)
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
	versions := strings.Join(words.Quote(render.Printable).EngineVersions(described), ", ")
	fmt.Fprintf(w, "llama.cpp\t%s\n", cmp.Or(strings.TrimPrefix(versions, "llama.cpp "), "of unknown build"))
	fmt.Fprintf(w, "library\t%s (%s)\n", render.Printable(found.Library), found.Source)
	fmt.Fprintf(w, "hash\t%s\n", described.Hash)
	for _, d := range devices {
		fmt.Fprintf(w, "%s\t%s", render.Printable(d.Name), render.Printable(strings.TrimSpace(d.Description)))
		if d.GPU {
			fmt.Fprintf(w, ", %d of %d MiB free", d.Free>>20, d.Total>>20)
		}
		fmt.Fprintln(w)
	}
	return w.Flush()
}
