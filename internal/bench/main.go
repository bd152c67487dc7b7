//go:build linux && cgo

// Command bench measures rangeprof beside what it is compared with, all in one
// run on one engine. docs/benchmarks.md has the method.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/synth"
)

// suites are what can be measured, by the name that the command line uses.
var suites = map[string]func(context.Context, *bench) error{
	"attach": benchAttach, "compare": benchCompare, "kernels": benchKernels, "profiles": benchProfiles,
	"report": benchReport, "rescale": benchRescale, "run": benchRun, "simulate": benchSimulate, "start": benchStart,
	"verify": benchVerify, "real": benchReal, "count": benchCount, "gpu": benchGPU,
}

var shapes = map[string]func() synth.Spec{
	"tiny": synth.Dense, "0.6B": synth.Bench06B, "4B": synth.Bench4B,
	"experts": synth.BenchMoE, "30B-A3B": synth.Bench30B, "hybrid": synth.BenchHybrid,
}

// A bench is the setting that every target shares.
type bench struct {
	binary  string // rangeprof
	install install.Engine
	engine  llama.Engine
	model   string // a file with real weights
	device  string // a GPU's name, or none
	scratch string // a folder that is deleted afterwards

	shapes                                         []string
	tokens, context, ubatch, threads, rounds, rows int
}

func main() {
	child.Serve()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
}

func run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	b := &bench{}
	flag.StringVar(&b.binary, "rangeprof", "build/rangeprof", "the binary to measure")
	dir := flag.String("llama", "", "the llama.cpp to use, with its programs")
	flag.StringVar(&b.model, "model", convertedModel(), "the real weights that the suite real runs")
	flag.StringVar(&b.device, "device", "", "a GPU, or none (default: the first GPU, if there is one)")
	shapeList := flag.String("shapes", "0.6B,4B", "of "+strings.Join(slices.Sorted(maps.Keys(shapes)), ", "))
	flag.IntVar(&b.tokens, "tokens", 0, "the prompt's length (default: 16384 on a GPU, 1024 on the CPU)")
	flag.IntVar(&b.context, "c", 0, "the context (default: half the prompt, and at most 4096)")
	flag.IntVar(&b.ubatch, "ub", 0, "the batch (default: 2048 on a GPU, 512 on the CPU)")
	flag.IntVar(&b.threads, "t", runtime.GOMAXPROCS(0), "threads")
	flag.IntVar(&b.rounds, "rounds", 3, "how often each target runs; its best time counts")
	flag.IntVar(&b.rows, "rows", 100_000_000, "the size of the large profile that is reported")
	flag.Parse()
	b.shapes = strings.Split(*shapeList, ",")
	if b.binary, err = filepath.Abs(b.binary); err != nil {
		return err
	}
	if err := b.setUp(ctx, *dir); err != nil {
		return err
	}
	if b.scratch, err = os.MkdirTemp("", "rangeprof-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.scratch)

	names := flag.Args()
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(suites))
		first := []string{"real", "count", "gpu", "run"} // the main job
		rest := slices.DeleteFunc(names, func(name string) bool { return slices.Contains(first, name) })
		names = slices.Concat(first, rest)
	}
	for _, name := range names {
		if suites[name] == nil {
			return fmt.Errorf("%s is no suite: give some of %v", name, slices.Sorted(maps.Keys(suites)))
		}
		if err := suites[name](ctx, b); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// setUp finds the engine and the device, and fills in the defaults that follow.
func (b *bench) setUp(ctx context.Context, dir string) (err error) {
	if b.install, err = install.Find(ctx, install.Options{Dir: dir, Log: os.Stderr}); err != nil {
		return err
	}
	b.engine = llama.EngineOf(b.install)
	devices, err := b.engine.Devices(ctx, child.Options{})
	if err != nil {
		return err
	}
	i := slices.IndexFunc(devices, func(d llama.Device) bool { return d.GPU && (b.device == "" || b.device == d.Name) })
	tokens := 16384
	ubatch := 2048
	switch {
	case i >= 0:
		b.device = devices[i].Name
	case b.device == "" || b.device == "none":
		i = slices.IndexFunc(devices, func(d llama.Device) bool { return d.Name == "CPU" })
		b.device = "none"
		tokens = 1024
		ubatch = 512
	default:
		return fmt.Errorf("the engine has no GPU called %s", b.device)
	}
	b.tokens = cmp.Or(b.tokens, tokens)
	b.context = cmp.Or(b.context, min(llama.DefaultContext, b.tokens/2))
	b.ubatch = min(cmp.Or(b.ubatch, ubatch), b.context)
	fmt.Printf("llama.cpp %s on %s (%s), %d threads, %d tokens, -c %d, -ub %d, best of %d\n",
		cmp.Or(b.install.Build, "of unknown build"), devices[i].Name, strings.TrimSpace(devices[i].Description),
		b.threads, b.tokens, b.context, b.ubatch, b.rounds)
	return nil
}

// program returns the path of one of the engine's own programs.
func (b *bench) program(name string) (string, error) {
	for _, dir := range []string{b.install.Dir, filepath.Join(b.install.Dir, "../bin")} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", errors.New("the engine has no " + name)
}

// engineFlags returns the flags that rangeprof and llama.cpp's programs share.
func (b *bench) engineFlags(w workload) []string {
	n := strconv.Itoa
	flags := []string{
		"-m", w.model, "-f", w.prompt, "--device", b.device, "-ngl", n(llama.AllLayers), "-t", n(b.threads),
	}
	if b.context == 0 {
		return flags
	}
	return append(flags, "-c", n(b.context), "-b", n(b.context), "-ub", n(b.ubatch))
}
