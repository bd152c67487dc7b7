//go:build cgo && unix

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/attach"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/outfile"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/reports"
)

func attachCommand() *cli.Command {
	recording := slices.DeleteFunc(recordFlags(), func(f cli.Flag) bool {
		return !slices.Contains([]string{"o", "reduce", "kinds"}, f.Names()[0])
	})
	return &cli.Command{
		Name:      "attach",
		Usage:     "profile another program that uses ggml, unchanged",
		UsageText: "rangeprof attach [options] -- PROGRAM ARGS...",
		Description: `Runs the program with the hook inside it, and prints the report on stderr when it ends. It
recomputes nothing and keeps no text. The program must use ggml as a shared library. Exits 2
if the program fails or cannot be hooked.

Example:
   rangeprof attach -o server.arrow -- llama-server -m model.gguf`,
		Flags: slices.Concat(recording, []cli.Flag{
			&cli.StringFlag{Name: "report", OnlyOnce: true, Usage: "write the report to `FILE`, not to stderr"},
			&cli.IntFlag{
				Name: "every", Value: 1, OnlyOnce: true,
				Usage: "watch one batch in `N`; the profile is then partial",
			},
		}, reportFlags()),
		StopOnNthArg: new(1),
		Action:       attachProgram,
	}
}

func attachProgram(ctx context.Context, cmd *cli.Command) error {
	report, err := parseReportFlags(cmd)
	if err != nil {
		return err
	}
	job, err := attachJob(ctx, cmd)
	if err != nil {
		return err
	}
	inputs := append(cmd.Args().Tail(), job.Command.Path, cmd.String("policy"))
	inputs = slices.DeleteFunc(inputs, func(arg string) bool {
		info, err := os.Stat(arg)
		return err != nil || !info.Mode().IsRegular()
	})
	root := cmd.Root()
	var reportFile *outfile.Output
	if cmd.IsSet("report") {
		if reportFile, err = openReport(cmd, inputs); err != nil {
			return err
		}
		defer reportFile.Close()
	}
	run := profile.Run{Version: version(), Settings: profile.Settings{Flags: publicFlags(cmd)}}
	path, err := attach.Record(job, run, func(run profile.Run) (*profile.Writer, error) {
		return createProfile(cmd, run, job.Command.Path, inputs)
	})
	if path == "" {
		return err
	}
	printSaved(cmd, path)
	var text bytes.Buffer
	root.Writer = root.ErrWriter
	if reportFile != nil {
		root.Writer = &text
	}
	// The Ctrl-C that stopped the program has ended ctx.
	verdict := printProfiles(interruptible(), cmd, report, modeRun, path)
	if text.Len() > 0 {
		if failure := reportFile.Write(outfile.Bytes(text.Bytes())); failure != nil {
			failure = fmt.Errorf("--report %s: %w; rangeprof report %s prints it", cmd.String("report"), failure, path)
			return errors.Join(err, failure)
		}
	}
	if err != nil {
		return err
	}
	return verdict
}

func attachJob(ctx context.Context, cmd *cli.Command) (job attach.Job, err error) {
	recording, err := parseRecordFlags(cmd)
	switch {
	case err != nil:
		return job, err
	case recording.Reduce == llama.ReduceInGraph:
		return job, errors.New("--reduce graph: attach cannot run a program's batch again; give device or host")
	case !cmd.Args().Present():
		return job, usageError(cmd, errors.New("name the program to run, after --"))
	case cmd.Int("every") < 1:
		return job, fmt.Errorf("--every %d: give 1 or more", cmd.Int("every"))
	}
	if _, err := exec.LookPath(cmd.Args().First()); err != nil {
		return job, fmt.Errorf("cannot run %s: %w", cmd.Args().First(), errors.Unwrap(err))
	}
	program := exec.Command(cmd.Args().First(), cmd.Args().Tail()...)
	program.Stdin = os.Stdin
	program.Stdout = os.Stdout
	program.Stderr = os.Stderr
	job = attach.Job{
		Command: program, Kinds: recording.Kinds, HostOnly: recording.Reduce == llama.ReduceOnHost,
		Every: cmd.Int("every"), Describe: describeAttached,
		Fault: func(f profile.Fault) { fmt.Fprintln(cmd.Root().ErrWriter, "rangeprof:", reports.Alarm(f)) },
	}
	job.Library, err = attach.FindLibrary(ctx, cmd.Root().ErrWriter)
	return job, err
}

var anyReport = outfile.Sort{
	Name:    "a report as rangeprof wrote it",
	Is:      func(c outfile.Contents) bool { return reports.IsReport(c.Head, c.Tail) },
	Streams: true,
}

// openReport checks the file of --report before the program runs, so that hours of
// work do not end in a mistyped folder.
func openReport(cmd *cli.Command, inputs []string) (*outfile.Output, error) {
	path := cmd.String("report")
	report, _ := filepath.Abs(path) // only the current folder's loss can fail these
	saved, _ := filepath.Abs(cmd.String("o"))
	input, found := findInput(path, append(inputs, cmd.String("o")))
	if found || report == saved {
		return nil, fmt.Errorf("--report %s would overwrite %s; name another file", path, cmp.Or(input, "the profile"))
	}
	if path == "-" {
		return nil, errors.New("--report -: standard output is the program's; name a file")
	}
	file, err := outfile.Open(path, anyReport)
	if err != nil {
		return nil, fmt.Errorf("--report %s: %w", path, err)
	}
	return file, nil
}

// describeAttached gives what can be told of a program's engine and model. A
// profile is worth having without it.
func describeAttached(library, model string) (engine profile.Engine, weights profile.Model) {
	e := install.Engine{Dir: filepath.Dir(library), Library: library}
	if strings.HasPrefix(filepath.Base(library), "libllama.") {
		if found, err := install.Find(context.Background(), install.Options{Dir: library}); err == nil {
			e = found
		}
	}
	engine, _ = describeEngine(e)
	if m, err := gguf.Open(model); err == nil {
		weights = describeModel(m)
		weights.Fingerprint, _ = m.Fingerprint()
	}
	return engine, weights
}
