//go:build cgo && unix

package main

import (
	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/child"
)

// addEngineCommands adds what needs an engine. If this process was started to
// be that engine, it does not return.
func addEngineCommands(root *cli.Command) {
	child.Serve()
	addRunCommand(root)
	root.Commands = append(root.Commands,
		fixCommand(), demoCommand(), engineCommand(), probeCommand(), simulateCommand(), verifyCommand(),
		compareCommand(), attachCommand())
}
