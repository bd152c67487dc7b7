//go:build cgo && unix

package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/render"
)

const (
	sameBatches = "both sides must run the same tokens in the same batches, so give it outside --b-args"
	forBoth     = "it is for both sides, so give it outside --b-args"
)

// notForB has the flags that B cannot have to itself, each with what to do. Nor can it have any but the engine's.
var notForB = map[string]string{
	"c": sameBatches, "b": sameBatches, "ub": sameBatches, "n": sameBatches, "np": sameBatches,
	"pooling": "it changes no logit", "swa-full": "a run always keeps the whole cache",
	"rpc": forBoth + ", and pick B's servers with --b-device", "offline": forBoth, "verbose": forBoth,
	"llama": "use --b-llama", "m": "use --b-model", "hf": "use --b-model",
}

// bArgs are what --b-args gives.
type bArgs struct {
	// options are A's, with those flags on top.
	options llama.Options
	// basic are the basicFlags among them and further the others, fit to be posted in public.
	basic, further []string
}

// readBArgs parses --b-args as a command line of its own, which then takes A's flags for the rest.
func readBArgs(cmd *cli.Command) (b bArgs, err error) {
	args, err := splitBArgs(cmd)
	if err != nil {
		return b, err
	}
	own := &cli.Command{
		Name: "--b-args", Flags: engineFlags(), HideHelp: true, DisableSliceFlagSeparator: true,
		OnUsageError:   func(_ context.Context, _ *cli.Command, err error, _ bool) error { return err },
		ExitErrHandler: func(context.Context, *cli.Command, error) {},
		Action:         func(context.Context, *cli.Command) error { return nil },
	}
	// The running command's context would make it the parent of this one.
	if err := own.Run(context.Background(), append([]string{own.Name}, args...)); err != nil {
		return b, err
	}
	alone, err := parseEngineFlags(own)
	if err != nil {
		return b, err
	}
	b.basic = publicFlags(own)
	b.further = slices.Concat(alone.FurtherFlags()...)
	for _, name := range []string{"no-mmap", "nkvo", "no-op-offload", "no-repack"} {
		if own.IsSet(name) && !own.Bool(name) { // it undoes A's
			b.further = append(b.further, spell(name)+"=false")
		}
	}
	if err := inheritFlags(own, cmd); err != nil {
		return b, err
	}
	b.options, err = parseEngineFlags(own)
	placements, _ := cmd.Value("ot").([]llama.Placement)
	b.options.Placements = slices.Concat(b.options.Placements, placements) // the first that matches counts
	return b, err
}

// withEngineFlags returns A's options, with what [parseEngineFlags] has read for B in place of A's own.
func withEngineFlags(a, b llama.Options) llama.Options {
	b.Engine = a.Engine
	b.Model = a.Model
	b.Vision = a.Vision
	b.Chat = a.Chat
	b.MaxChunks = a.MaxChunks
	b.Generate = a.Generate
	return b
}

// splitBArgs returns the words of --b-args, in rangeprof's own spelling.
func splitBArgs(cmd *cli.Command) ([]string, error) {
	words, err := shellquote.Split(strings.Join(cmd.StringSlice("b-args"), " "))
	if err != nil {
		return nil, fmt.Errorf("%w; quote as for a shell", err)
	}
	line := pastedLine{cmd: cmd, given: map[string]bool{}}
	if err := line.add(words); err != nil {
		return nil, err
	}
	engine := &cli.Command{Flags: engineFlags()}
	for _, name := range slices.Sorted(maps.Keys(line.given)) {
		switch {
		case notForB[name] != "":
			return nil, fmt.Errorf("side B cannot have its own %s: %s", spell(name), notForB[name])
		case findFlag(engine, name) == nil:
			return nil, fmt.Errorf("side B cannot have its own %s: %s", spell(name), forBoth)
		}
	}
	switch {
	case line.hasModel:
		return nil, errors.New("a word is neither a flag nor its value; give B a model with --b-model")
	case len(line.given) == 0:
		return nil, errors.New("it has no flag that changes a run; give one such as '-fa off', or leave it out")
	case line.given["device"] && cmd.IsSet("b-device"):
		return nil, errors.New("--device and --b-device both name B's devices; give one of them")
	case len(line.ignored) > 0:
		note := "Ignored in --b-args, as changing no activation of a prompt: " + strings.Join(line.ignored, ", ")
		fmt.Fprintln(cmd.Root().ErrWriter, render.Printable(note))
	}
	return line.args, nil
}

// inheritFlags gives B the engine flags of A's that its own do not replace, other than placements.
// Adapters add up, and so do overrides, of which a key's first counts.
func inheritFlags(b, a *cli.Command) (err error) {
	for _, flag := range engineFlags() {
		name := flag.Names()[0]
		list, isList := a.Value(name).([]string)
		replaced := b.IsSet(name) && (!isList || name == "device") ||
			strings.HasSuffix(name, "-scale") && (b.IsSet("rope-scale") || b.IsSet("rope-freq-scale"))
		if !a.IsSet(name) || replaced || slices.Contains([]string{"ot", "cpu-moe", "ncmoe", "ncffn"}, name) {
			continue
		}
		if !isList {
			list = []string{fmt.Sprint(a.Value(name))}
		}
		for _, value := range list {
			err = errors.Join(err, b.Set(name, value))
		}
	}
	return err
}
