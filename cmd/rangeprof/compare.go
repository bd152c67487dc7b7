//go:build cgo && unix

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/kballard/go-shellquote"
	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/proof"
	proofreport "github.com/rangeprof/rangeprof/internal/proof/report"
	"github.com/rangeprof/rangeprof/internal/proof/run"
)

// sideFlags make B other than A.
var sideFlags = []string{"b-llama", "b-env", "b-device", "b-model", "b-args"}

func compareCommand() *cli.Command {
	return &cli.Command{
		Name:      "compare",
		Usage:     "compare logits with those of another build, setting, device or model",
		ArgsUsage: "MODEL.gguf",
		Description: `Runs A, the base, and B, which differs only by the --b flags, side by side with no hook.
Unless -n says otherwise, they generate 32 tokens after each prompt. Exits 1 on NaN or inf,
or above the limit, and 2 if B is the same as A or never reads a --b-env name.

With no limit given, a mean KL divergence within 1e-4 passes, and one above 1e-2 fails.
Between the two, it fails if the error jumps at a node, which tells a fault from rounding.

Example:
   rangeprof compare model.gguf --prompt chat.txt --llama master/build --b-llama patch/build`,
		Flags: proofFlags(
			&cli.StringFlag{Name: "b-llama", Local: true, OnlyOnce: true, Usage: "give B the llama.cpp in `DIR`"},
			newListFlag("b-env", "set `NAME=VALUE` for B alone"),
			newListFlag("b-device", "give B the GPUs in `LIST`, or none for the CPU alone"),
			&cli.StringFlag{
				Name: "b-model", Local: true, OnlyOnce: true,
				Usage: "give B the model in `FILE`, which has the same tokenizer",
			},
			newListFlag("b-args", "give B these engine `FLAGS` on top of A's, such as '-fa off'"),
			&cli.FloatFlag{
				Name: "max-kl", Value: proof.DivergingKL, HideDefault: true, Local: true, OnlyOnce: true,
				Usage: "fail above a mean KL divergence of `LIMIT`, and pass within it whatever the nodes do",
			},
			&cli.BoolFlag{Name: "identical", Local: true, Usage: "fail unless the logits are bit-identical"},
			&cli.BoolFlag{
				Name: "second-half", Local: true,
				Usage: "score the positions that llama-perplexity does, and generate nothing",
			},
		),
		Action: compareModel,
	}
}

func compareModel(ctx context.Context, cmd *cli.Command) error {
	if err := errors.Join(checkProofFlags(cmd), checkSideFlags(cmd)); err != nil {
		return err
	}
	var args bArgs
	if cmd.IsSet("b-args") {
		var err error
		if args, err = readBArgs(cmd); err != nil {
			return fmt.Errorf("--b-args: %w", err)
		}
	}
	a, err := readWorkload(ctx, cmd)
	if err != nil {
		return err
	}
	if !cmd.IsSet("n") && !cmd.Bool("second-half") {
		a.options.Generate = run.GreedyTokens(max(0, a.options.Context), a.model)
	}
	b, err := a.sideB(ctx, cmd, args)
	if err != nil {
		return err
	}
	if err := shareGPUs(ctx, cmd, &a, &b); err != nil {
		return err
	}
	job := run.Comparison{
		BEnv: cmd.StringSlice("b-env"), BFlags: cmd.IsSet("b-args"),
		MaxKL: cmd.Float("max-kl"), JumpDecides: !cmd.IsSet("max-kl") && !cmd.Bool("identical"),
		Exact: cmd.Bool("identical"), SecondHalf: cmd.Bool("second-half"), NoText: cmd.Bool("no-text"),
	}
	var errA, errB error
	job.A, errA = a.forProof(cmd)
	job.B, errB = b.forProof(cmd)
	if err := errors.Join(errA, errB); err != nil {
		return err
	}
	describeB(cmd, &job, args)
	return prove(cmd, proofreport.Compared, func(o run.Options) (*proof.Comparison, error) {
		return run.Compare(ctx, job, o)
	})
}

func checkSideFlags(cmd *cli.Command) error {
	if !slices.ContainsFunc(sideFlags, cmd.IsSet) {
		return usageError(cmd, errors.New("say what B is, with --b-llama, --b-env, --b-device, --b-model or --b-args"))
	}
	for _, name := range []string{"b-llama", "b-model"} {
		if cmd.IsSet(name) && cmd.String(name) == "" { // as from an unset shell variable
			return fmt.Errorf("--%s is empty; name a path, or leave the flag out", name)
		}
	}
	for _, setting := range cmd.StringSlice("b-env") {
		if err := checkPreload(setting); err != nil {
			return err
		}
		// A setting that B would ignore would have A pass against itself.
		name, _, valued := strings.Cut(setting, "=")
		switch {
		case name == "" || !valued || strings.ContainsFunc(name, unicode.IsSpace):
			return fmt.Errorf("--b-env %q: give NAME=VALUE, with no space in the name", name)
		case name == "RANGEPROF_LLAMA":
			return errors.New("--b-env RANGEPROF_LLAMA would not change B's engine; use --b-llama")
		case strings.HasPrefix(name, "LLAMA_ARG_"):
			return fmt.Errorf("--b-env %s would change nothing: llama.cpp's programs read it, and its libraries do not",
				name)
		}
	}
	if cmd.Bool("second-half") && cmd.Int("n") != 0 {
		return errors.New("--second-half scores only the prompt, so it cannot go with -n")
	}
	return nil
}

// checkPreload refuses a file in LD_PRELOAD that is not there, which the loader
// would only warn of.
func checkPreload(setting string) error {
	list, isPreload := strings.CutPrefix(setting, "LD_PRELOAD=")
	if !isPreload {
		return nil
	}
	for path := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ':' || r == ' ' }) {
		// The loader searches for a bare name, and expands $LIB and the like.
		if !strings.Contains(path, "/") || strings.Contains(path, "$") {
			continue
		}
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("--b-env LD_PRELOAD would change nothing: %w; check the path", err)
		}
	}
	return nil
}

// sideB returns the workload as sideFlags change it.
func (w workload) sideB(ctx context.Context, cmd *cli.Command, args bArgs) (b workload, err error) {
	b = w
	if cmd.IsSet("b-args") {
		b.options = withEngineFlags(w.options, args.options)
	}
	if cmd.IsSet("b-llama") {
		o := installOptions(cmd)
		o.Dir = cmd.String("b-llama")
		if b.engine, err = install.Find(ctx, o); err != nil {
			return b, fmt.Errorf("side B: %w", err)
		}
		b.options.Engine = llama.EngineOf(b.engine)
		b.options.Servers = w.options.Servers
	}
	if cmd.IsSet("b-model") || cmd.IsSet("b-args") { // which may override its metadata
		if b.model, err = b.options.OpenModel(cmp.Or(cmd.String("b-model"), w.options.Model)); err != nil {
			return b, fmt.Errorf("side B: %w", err)
		}
		b.options.Model = b.model.Files[0]
	}
	if cmd.IsSet("b-device") {
		b.options.Devices = listItems(cmd, "b-device")
	}
	return b, b.options.Validate()
}

// shareGPUs divides each GPU's free memory between the sides, by the sizes of their models.
// Left to measure it themselves, the one that loads later would keep more on the CPU.
func shareGPUs(ctx context.Context, cmd *cli.Command, a, b *workload) error {
	fits := a.options.Fit != nil || b.options.Fit != nil
	if !fits || slices.Contains(slices.Concat(a.options.Devices, b.options.Devices), "none") {
		return nil
	}
	devices, err := a.options.Engine.Devices(ctx, childOptions(cmd))
	if err != nil {
		return fmt.Errorf("side A: %w", withEngineLog(cmd, err))
	}
	for _, side := range []*workload{a, b} {
		if side.options.Fit == nil {
			continue
		}
		share := side.weightBytes() / (a.weightBytes() + b.weightBytes())
		fit := llama.Fit{Margins: side.options.Fit.Margins, Free: map[string]uint64{}}
		for _, d := range devices {
			fit.Free[d.Name] = uint64(share * float64(d.Free))
		}
		side.options.Fit = &fit
	}
	return nil
}

func (w workload) weightBytes() (sum float64) {
	for _, t := range w.model.Tensors {
		sum += float64(t.Size)
	}
	return sum
}

// describeB says in the job what makes B another, fit to be posted in public.
func describeB(cmd *cli.Command, job *run.Comparison, args bArgs) {
	facts := &job.B.Facts
	if cmd.IsSet("b-llama") {
		job.Changes = append(job.Changes, "--b-llama", "DIR")
	}
	maps.Copy(facts.Engine.Env, publicSettings(job.BEnv))
	for _, setting := range job.BEnv {
		name, _, _ := strings.Cut(setting, "=")
		value, public := facts.Engine.Env[name]
		if !public {
			value = "(hidden)"
		}
		job.Changes = append(job.Changes, "--b-env", name+"="+value)
	}
	for _, device := range listItems(cmd, "b-device") {
		job.Changes = append(job.Changes, "--b-device", publicItem("device", device))
	}
	if cmd.IsSet("b-model") {
		facts.Model.File = filepath.Base(job.B.Model)
		job.Changes = append(job.Changes, "--b-model", facts.Model.File)
	}
	if cmd.IsSet("b-args") {
		facts.Settings.Flags = slices.Concat(facts.Settings.Flags, args.basic)
		job.Changes = append(job.Changes, "--b-args", shellquote.Join(slices.Concat(args.basic, args.further)...))
	}
}
