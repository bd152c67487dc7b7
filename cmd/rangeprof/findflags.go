//go:build cgo && unix

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/gpu"
	"github.com/rangeprof/rangeprof/internal/render"
)

const engineCategory = "Engine, as in llama.cpp"

// findFlags returns the flags of a command that loads an engine.
func findFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{
			Name: "llama", Local: true,
			Usage: "use the llama.cpp in `DIR`: a prefix, a build folder or its libraries' folder",
		},
		&cli.BoolFlag{Name: "offline", Local: true, Usage: "download nothing"},
		&cli.BoolFlag{Name: "verbose", Aliases: []string{"v"}, Local: true, Usage: "show the engine's log"},
		&cli.StringSliceFlag{
			Name: "rpc", Local: true, Category: engineCategory,
			Usage: "also use the RPC `SERVERS`, as host:port,...",
		},
	}
}

func installOptions(cmd *cli.Command) install.Options {
	return install.Options{
		Dir: cmd.String("llama"), Offline: cmd.Bool("offline"), Log: cmd.Root().ErrWriter, Progress: downloadProgress(),
		Check: func(ctx context.Context, e install.Engine, mayUseGPU bool) (bool, error) {
			return checkEngine(ctx, e, mayUseGPU, child.Options{Log: engineLog(cmd)})
		},
	}
}

func findEngine(ctx context.Context, cmd *cli.Command) (install.Engine, error) {
	if cmd.IsSet("llama") && cmd.String("llama") == "" { // as from an unset shell variable
		return install.Engine{}, errors.New("--llama is empty; name a folder, or leave the flag out")
	}
	return install.Find(ctx, installOptions(cmd))
}

// noticeOnce keeps a command that starts many children from repeating itself.
var noticeOnce sync.Once

func childOptions(cmd *cli.Command) child.Options {
	o := child.Options{Log: engineLog(cmd)}
	if loader := install.VulkanLoader(installOptions(cmd)); loader != "" {
		o.Env = []string{gpu.LoaderVariable + "=" + loader}
	}
	// A notice says why there is no GPU.
	if !asksForCPU(cmd) {
		o.Notice = func(line string) {
			noticeOnce.Do(func() { fmt.Fprintln(cmd.Root().ErrWriter, render.Printable(line)) })
		}
	}
	return o
}

func asksForCPU(cmd *cli.Command) bool {
	isCPU := func(name string) bool { return name == "none" || strings.EqualFold(name, "CPU") }
	return slices.ContainsFunc(listItems(cmd, "device"), isCPU) || cmd.String("ngl") == "0"
}

// engineLog gives where the engine's log goes, or nil.
func engineLog(cmd *cli.Command) io.Writer {
	if cmd.Bool("verbose") {
		return cmd.Root().ErrWriter
	}
	return nil
}

// withEngineLog shows the end of the engine's log if the engine failed, and returns err.
func withEngineLog(cmd *cli.Command, err error) error {
	if f, ok := errors.AsType[*child.Failure](err); ok && !cmd.Bool("verbose") {
		for _, line := range f.Log {
			fmt.Fprintln(cmd.Root().ErrWriter, "  llama.cpp:", render.Printable(line))
		}
	}
	return err
}
