//go:build !cgo || !unix

package main

import (
	"context"
	"errors"
	"runtime"

	"github.com/urfave/cli/v3"
)

// noEngine says why this binary cannot run a model.
func noEngine() error {
	if runtime.GOOS == "windows" {
		return errors.New("on Windows rangeprof only reads profiles; to run a model, use WSL, Linux or macOS")
	}
	return errors.New("this binary was built without cgo, so it only reads profiles; to run a model, " +
		"build it with CGO_ENABLED=1 and a C compiler")
}

// addEngineCommands makes whatever needs an engine say why there is none.
func addEngineCommands(root *cli.Command) {
	refuse := func(context.Context, *cli.Command) error { return noEngine() }
	for _, name := range []string{"fix", "demo", "engine", "probe", "simulate", "verify", "compare", "attach"} {
		root.Commands = append(root.Commands, &cli.Command{
			Name: name, Hidden: true, SkipFlagParsing: true, Action: refuse,
		})
	}
	// The flags that follow a model are unknown here, and beside the point.
	root.StopOnNthArg = new(1)
	root.Action = func(_ context.Context, cmd *cli.Command) error {
		if !cmd.Args().Present() {
			return usageError(cmd, errors.New("name a command"))
		}
		return noEngine()
	}
}
