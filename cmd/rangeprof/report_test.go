package main

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/profile"
)

// writeSamples saves a profile of two columns for each way that a gate can go.
func writeSamples(dir string) error {
	for name, s := range map[string]struct {
		maxAbs    float32
		nonfinite int32
		stopped   string
		onlyInput bool
	}{
		"healthy":      {maxAbs: 30},
		"inputs":       {maxAbs: 30, onlyInput: true},
		"high":         {maxAbs: 91000},
		"low":          {maxAbs: 0.001},
		"nan":          {maxAbs: 30, nonfinite: 5},
		"partial":      {maxAbs: 30, stopped: "interrupted"},
		"partial-high": {maxAbs: 91000, stopped: "interrupted"},
	} {
		kinds := profile.Kinds
		if s.onlyInput {
			kinds = []profile.Kind{profile.Input}
		}
		w, err := profile.Create(filepath.Join(dir, name+".arrow"), profile.Run{
			Model: profile.Model{Name: name}, Kinds: kinds, Tokens: 2, Stopped: s.stopped,
			Sites: []profile.Site{{Name: "blk.0.ffn_down", Role: "ffn_down", WeightType: "f16"}},
		})
		if err != nil {
			return err
		}
		err = w.Append(&profile.Block{
			Kind: profile.Input, Phase: profile.PhasePrompt, Position: []int32{0, 1},
			MaxAbs: []float32{1, s.maxAbs}, RMS: []float32{1, 1}, Nonfinite: []int32{0, s.nonfinite},
		})
		if !s.onlyInput {
			err = errors.Join(err, w.Append(oneColumn(profile.Output, 1)))
		}
		if err := errors.Join(err, w.Seal()); err != nil {
			return err
		}
	}
	if err := writeEveryKind(filepath.Join(dir, "kinds.arrow")); err != nil {
		return err
	}
	whole, err := os.ReadFile(filepath.Join(dir, "healthy.arrow"))
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "cut.arrow"), whole[:len(whole)/2], 0o666)
}

func oneColumn(kind profile.Kind, maxAbs float32) *profile.Block {
	return &profile.Block{
		Kind: kind, Phase: profile.PhasePrompt, Position: []int32{0}, MaxAbs: []float32{maxAbs},
		RMS: []float32{1}, Nonfinite: []int32{0},
	}
}

// writeEveryKind saves a run whose output overflowed, and was repaired.
func writeEveryKind(path string) error {
	w, err := profile.Create(path, profile.Run{
		Kinds: profile.Kinds, Tokens: 1, Engine: profile.Engine{Build: "b9222"},
		Sites: []profile.Site{{Name: "blk.9.ffn_down", Role: "ffn_down", Layer: 9, Op: "MUL_MAT", WeightType: "q8_0"}},
		Faults: []profile.Fault{{
			Site: "blk.9.ffn_down", Clamped: true, Cause: profile.CauseOverflow,
			Kind: profile.Output, Value: 68706, Repaired: true,
		}},
	})
	if err != nil {
		return err
	}
	for kind, v := range map[profile.Kind]float32{profile.Input: 30, profile.Output: 68706} {
		err = errors.Join(err, w.Append(oneColumn(kind, v)))
	}
	return errors.Join(err, w.Seal())
}

func TestReportAndCheck(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:   "testdata/report",
		Setup: func(env *testscript.Env) error { return writeSamples(env.WorkDir) },
		Cmds:  map[string]func(*testscript.TestScript, bool, []string){"exits": scriptExits},
	})
}

// runMode gives a root the report flags, as the run command has them, and
// returns the exit status that its outcome stands for.
func runMode(t *testing.T, args ...string) int {
	root := &cli.Command{
		Name: "rangeprof", Flags: reportFlags(), Writer: io.Discard, Commands: []*cli.Command{checkCommand()},
		Action: func(ctx context.Context, cmd *cli.Command) error { return printArguments(ctx, cmd, modeRun) },
	}
	return exitStatus(root.Run(t.Context(), commandFirst(root, append([]string{"rangeprof"}, args...))))
}

func TestARunGatesOnlyWhenAsked(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := writeSamples("."); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		want int
		args []string
	}{
		{0, []string{"high.arrow"}},
		{1, []string{"high.arrow", "--prescale", "1"}},
		{0, []string{"high.arrow", "--prescale", "2^-6"}},
		{0, []string{"inputs.arrow"}},
		{2, []string{"inputs.arrow", "--prescale", "1"}},
		{1, []string{"kinds.arrow", "--allow-repaired", "--prescale", "1"}},
		{1, []string{"nan.arrow"}},
		{1, []string{"kinds.arrow"}},
		{0, []string{"kinds.arrow", "--allow-repaired"}},
		{1, []string{"kinds.arrow", "--allow-repaired", "--gate", "output"}},
		{1, []string{"kinds.arrow", "--allow-repaired", "--backend", "vulkan"}},
		{1, []string{"low.arrow", "--dtype", "q8_0"}},
		{1, []string{"high.arrow", "--dtype", "f16"}},
		{0, []string{"high.arrow", "--dtype", "bf16"}},
		{2, []string{"partial.arrow"}},
		{2, []string{"partial-high.arrow"}},
		{1, []string{"partial-high.arrow", "--prescale", "1"}},
		// A flag before the command's name is not lost.
		{1, []string{"--prescale", "2^-6", "check", "low.arrow"}},
		{2, []string{"--prescale", "2^-6", "check", "low.arrow", "--prescale", "1"}},
	} {
		if got := runMode(t, c.args...); got != c.want {
			t.Errorf("%v: status %d, want %d", c.args, got, c.want)
		}
	}
}

func TestFlagsMayStandBeforeACommand(t *testing.T) {
	root := &cli.Command{Flags: reportFlags(), Commands: []*cli.Command{
		checkCommand(),
		{Name: "probe", Commands: []*cli.Command{{Name: "sweep", Flags: []cli.Flag{&cli.StringFlag{Name: "k"}}}}},
	}}
	for given, want := range map[string]string{
		"--format json check a":          "check --format json a",
		"--allow-repaired check a":       "check --allow-repaired a",
		"--by=op --policy check check a": "check --by=op --policy check a",
		"-k 4 probe -k 8 sweep":          "probe sweep -k 4 -k 8",
		"--policy check":                 "--policy check",
		"model.gguf check":               "model.gguf check",
		"-- check":                       "-- check",
		"check probe":                    "check probe",
	} {
		got := strings.Join(commandFirst(root, strings.Fields("rangeprof "+given))[1:], " ")
		if got != want {
			t.Errorf("%q became %q, want %q", given, got, want)
		}
	}
}
