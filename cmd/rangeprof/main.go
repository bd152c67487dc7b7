// Rangeprof records the range of the activations that a model feeds to
// llama.cpp's matmuls, and checks it against f16's window.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/render"
)

// The exit statuses besides 0.
const (
	exitFailed   = 1 // a gate failed, or the run met NaN, inf or a clamp
	exitUnjudged = 2 // any other error
)

// A failure is an error about the columns, as opposed to one that kept
// rangeprof from judging them.
type failure string

func (f failure) Error() string { return string(f) }

func main() {
	// The model needs the memory. The heap is mostly arrays of numbers, which are quick to collect.
	debug.SetGCPercent(40)
	os.Exit(exitStatus(execute(os.Args)))
}

// exitStatus prints err, and is the one place that picks the status.
func exitStatus(err error) int {
	if err == nil {
		return 0
	}
	lines := strings.Split(err.Error(), "\n")
	for i := range lines {
		lines[i] = render.Printable(lines[i])
	}
	fmt.Fprintln(os.Stderr, "rangeprof:", strings.Join(lines, "\n"))
	if _, ok := errors.AsType[failure](err); ok {
		return exitFailed
	}
	return exitUnjudged
}

func execute(args []string) error {
	root := rootCommand()
	args, notes, err := translatePasted(root, commandFirst(root, args), os.Environ())
	if err != nil {
		return err
	}
	for _, note := range notes {
		fmt.Fprintln(os.Stderr, render.Printable(note))
	}
	return root.Run(interruptible(), args)
}

func rootCommand() *cli.Command {
	cli.FlagStringer = flagHelp
	// To llama.cpp -v means verbose. As the version it would let a gate exit 0 unrun.
	cli.VersionFlag = &cli.BoolFlag{Name: "version", Usage: "print the version", HideDefault: true, Local: true}
	root := &cli.Command{
		Name:                  "rangeprof",
		Usage:                 "find out whether a model's activations fit f16",
		Version:               version(),
		EnableShellCompletion: true,
		Commands: []*cli.Command{
			reportCommand(), checkCommand(), prescaleCommand(), diffCommand(), mergeCommand(),
		},
		OnUsageError: func(_ context.Context, cmd *cli.Command, err error, _ bool) error {
			return usageError(cmd, err)
		},
		// The library would otherwise exit by itself, with statuses of its own.
		ExitErrHandler: func(context.Context, *cli.Command, error) {},
	}
	addEngineCommands(root)
	// A prompt or a file's name may have a comma, and commands do not inherit this.
	eachCommand(root, nil, func(_ []string, cmd *cli.Command) { cmd.DisableSliceFlagSeparator = true })
	return root
}

// eachCommand calls f for cmd and the commands under it, with their full names.
func eachCommand(cmd *cli.Command, path []string, f func(path []string, cmd *cli.Command)) {
	path = append(slices.Clip(path), cmd.Name)
	f(path, cmd)
	for _, sub := range cmd.VisibleCommands() {
		eachCommand(sub, path, f)
	}
}

// commandFirst moves the names of a command, and of its subcommand, ahead of any
// flags before them. The root would otherwise keep those flags for itself.
func commandFirst(root *cli.Command, args []string) []string {
	names := []string{args[0]}
	rest := slices.Clone(args[1:])
	for cmd, i := root, 0; i < len(rest) && rest[i] != "--"; {
		if sub := cmd.Command(rest[i]); sub != nil {
			cmd = sub
			names = append(names, rest[i])
			rest = slices.Delete(rest, i, i+1)
			continue
		}
		flag := strings.TrimLeft(rest[i], "-")
		if flag == rest[i] {
			break // an argument
		}
		i++
		if takesValue(cmd, flag) || ignoredFlags[flag] > 0 {
			i++
		}
	}
	return append(names, rest...)
}

// takesValue reports whether the next argument is the value of a flag, as cmd or
// a command under it defines that. NAME=VALUE is no flag's name.
func takesValue(cmd *cli.Command, name string) bool {
	for _, f := range cmd.Flags {
		if doc, ok := f.(cli.DocGenerationFlag); ok && slices.Contains(f.Names(), name) {
			return doc.TakesValue()
		}
	}
	return slices.ContainsFunc(cmd.Commands, func(sub *cli.Command) bool { return takesValue(sub, name) })
}

// usageError points from a mistake on the command line to the help.
func usageError(cmd *cli.Command, err error) error {
	return fmt.Errorf("%w; see %s --help", err, cmd.FullName())
}

// windDown is how long signals stay caught after the first. timeout(1) and a
// closing terminal each send two at once, and the second must not cut short
// the saving of the profile. A later one ends a process that is stuck.
const windDown = 5 * time.Second

// interruptible returns a context that ends when the process is told to.
func interruptible() context.Context {
	// With SIGPIPE caught, a write to a closed pipe is an error like any other.
	// Ignoring it would do too, but child processes would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, func() { time.AfterFunc(windDown, stop) })
	return ctx
}

// version returns what --version prints and profiles record.
func version() string {
	info, _ := debug.ReadBuildInfo()
	return versionOf(info)
}

func versionOf(info *debug.BuildInfo) string {
	const commitDigits = 12 // as in Go's pseudo-versions
	v := "devel"
	if info == nil {
		return v
	}
	if info.Main.Version != "" && info.Main.Version != "(devel)" {
		v = info.Main.Version
	}
	for _, s := range info.Settings {
		commit := s.Value[:min(len(s.Value), commitDigits)]
		if s.Key == "vcs.revision" && !strings.Contains(v, commit) {
			v += " (" + commit + ")"
		}
	}
	return v
}
