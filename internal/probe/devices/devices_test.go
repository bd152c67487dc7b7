//go:build cgo

package devices

import (
	"context"
	"errors"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/kernels"
	"github.com/rangeprof/rangeprof/profile"
)

func TestMain(m *testing.M) {
	child.Serve()
	os.Exit(m.Run())
}

func engine(t *testing.T, build int) *llama.Engine {
	t.Helper()
	return new(llama.EngineOf(testenv.Engine(t, build)))
}

func narrowings(t *testing.T, names ...string) (list []Narrowing) {
	t.Helper()
	for _, name := range names {
		n, err := ParseNarrowing(name)
		if err != nil {
			t.Fatal(err)
		}
		list = append(list, n)
	}
	return list
}

func grid(t *testing.T, ops, types string, k, rows int, tokens ...int) []probe.Kernel {
	t.Helper()
	g := probe.Grid{Ops: strings.Fields(ops), Types: strings.Fields(types), Tokens: tokens, K: k, Rows: rows}
	list, err := g.Kernels()
	if err != nil {
		t.Fatal(err)
	}
	return list
}

func run[Item, Result any](
	t *testing.T, p Probe[Item, Result], s Setup, env []string, items []Item,
) *probe.Table[Item, Result] {
	t.Helper()
	table, err := p.Run(t.Context(), s, items, Options{Options: child.Options{Env: env}})
	if err != nil {
		t.Fatal(err)
	}
	return table
}

// The ceilings follow from what ggml-cpu.c converts each type's activations to.
func TestStockCPU(t *testing.T) {
	const q8Ceiling = 127 * 65504 // a block's maximum over 127 is an f16
	ceilings := map[string]float64{"f16": 65504, "q4_1": 65504, "q8_0": q8Ceiling, "q4_K": 0, "bf16": 0}
	for _, build := range []int{testenv.Old, testenv.Pinned} {
		table := run(t, Search, Setup{Engine: engine(t, build), Devices: []string{"none"}}, nil,
			grid(t, "dense routed attention", "f16 bf16 q4_1 q8_0 q4_K q2_0", 256, 32, 1, 22))
		for k, w := range table.Of(0) {
			want, supported := ceilings[k.Type.String()]
			if k.Op == probe.Scores {
				want = 0
			}
			switch {
			case !supported && w.Outcome == probe.Unsupported:
			case w.Outcome != probe.Holds || !supported || w.Ceiling.Found != (want != 0),
				want != 0 && (!(math.Abs(w.Ceiling.At/want-1) < 0x1p-11) || w.Above != probe.Nonfinite),
				k.Op.IsMatmul() && k.Type == gguf.F16 && w.Floor.At != 0x1p-14:
				t.Errorf("b%d %+v: got %+v", build, k, w)
			}
		}
	}
}

// ggml's Vulkan backend narrows above 8 columns, and clamps its accumulator.
func TestStockVulkan(t *testing.T) {
	setup := Setup{Engine: engine(t, testenv.Pinned)}
	table := run(t, Search, setup, testenv.Lavapipe(t), grid(t, "dense routed", "f16", 256, 32, 8, 22))
	if len(table.Targets) != 1 || table.Targets[0].Name != "Vulkan0" {
		t.Fatalf("probed %+v", table.Targets)
	}
	for k, w := range table.Of(0) {
		narrows := k.Tokens > 8
		if !w.Covers(profile.Prescaled(0)) || w.Covers(profile.Prescaled(-6)) == narrows ||
			narrows && (w.Ceiling.At != 65504 || w.Above != probe.Clamped) {
			t.Errorf("%+v: got %+v", k, w)
		}
	}
}

func TestOurKernel(t *testing.T) {
	setup := Setup{Narrowings: narrowings(t, "2^0", "2^-6", "2^-12", "f16+clamp", "column")}
	table := run(t, Search, setup, testenv.GPU(t), grid(t, "dense routed", "f16 q4_K", 256, 32, 1, 22))
	for i, want := range []struct {
		floor, ceiling float64
		above          probe.Outcome
	}{
		{0x1p-14, 65504, probe.Nonfinite}, {0.00390625, 4192256, probe.Nonfinite}, {0.25, 268304384, probe.Nonfinite},
		{0x1p-14, 65504, probe.Clamped}, {0x1p-48, 0x1p48, ""},
	} {
		for k, w := range table.Of(i) {
			if w.Floor.At != want.floor || w.Ceiling.At != want.ceiling || w.Above != want.above {
				t.Errorf("%s %+v: got %+v", table.Targets[i].Name, k, w)
			}
		}
	}
}

// The figures were measured apart from rangeprof, at k = 4096 and 22 tokens.
func TestKnownAnswers(t *testing.T) {
	nan := math.NaN()
	known := map[float64][6]float64{ // f16 and 2^-6: against exact, q4_K against the CPU, q8_0 against the CPU
		1:     {3.4e-8, 0, 1.53e-5, 1.53e-5},
		1e-3:  {0, 3.6e-6, 1.53e-5, 1.90e-5, 1.91e-5, 2.29e-5},
		1e-4:  {9e-8, 3.6e-4, 1.54e-5, 3.72e-4, 3.16e-4, 6.76e-4},
		1e-5:  {9e-6, 3.9e-2, 2.44e-5, 3.83e-2, 8.04e-2, 1.35e-1},
		9.1e4: {nan, 4.8e-8},
	}
	list := grid(t, "dense", "q4_K q8_0", 4096, 128, 22)
	cases, err := probe.Cases(list, probe.Activations(probe.Uniform, 1, 1e-3, 1e-4, 1e-5, 9.1e4))
	if err != nil {
		t.Fatal(err)
	}
	setup := Setup{
		Engine: engine(t, testenv.Pinned), Devices: []string{"CPU"}, Narrowings: narrowings(t, "f16", "2^-6"),
	}
	table := run(t, Sweep, setup, testenv.GPU(t), cases)
	agrees := func(got, want float64) bool { return want == 0 || math.Abs(got/want-1) <= 0.25 }
	for i, c := range cases {
		for j, s := range table.Results[i][1:] {
			exact := known[c.Magnitude][j]
			cpu := known[c.Magnitude][2+j]
			if c.Type == gguf.Q8_0 {
				cpu = known[c.Magnitude][4+j]
			}
			if math.IsNaN(exact) && s.Outcome == probe.Nonfinite {
				continue
			}
			if !s.Measured() || !agrees(s.NMSE, exact) || !agrees(s.AgainstCPU[0], cpu) ||
				(s.Outcome == probe.Wrong) != (exact > 5e-4) {
				t.Errorf("%s at %g, %s: got %+v, want %g and %g",
					c.Type, c.Magnitude, table.Targets[j+1].Name, s, exact, cpu)
			}
		}
		if cpu := table.Results[i][0]; c.Type == gguf.Q8_0 && c.Magnitude == 1e-4 && !agrees(cpu.NMSE, 3.2e-4) {
			t.Errorf("the CPU's own error is %+v", cpu)
		}
	}
}

func TestRandomWeightsAreWithinTheirBound(t *testing.T) {
	values := make([]float32, 4096)
	for i := range values {
		values[i] = float32(i%33-16) / 32
	}
	for _, kind := range kernels.Types() {
		_, weights, err := quantizeWithoutEngine(kind, values, 512)
		var peak float64
		for _, w := range weights {
			peak = max(peak, math.Abs(float64(w)))
		}
		if err != nil || !(peak > 0.25 && peak < 0.501) {
			t.Errorf("%s: got a peak of %v, and %v", kind, peak, err)
		}
	}
}

// aborting makes ggml abort on the odd items, when the CPU has its turn.
var aborting = register("aborting", func(_ *probe.Source, item int) (probe.Trial[probe.Score], error) {
	return func(target probe.Target, _ probe.Multiplier) probe.Score {
		if b := ggml.NewBuilder(4); item%2 == 1 && target.CPU {
			b.MulMat(b.Leaf(ggml.F32, 2), b.Leaf(ggml.F32, 3))
		}
		return probe.Score{Outcome: probe.Holds, NMSE: float64(item)}
	}, nil
}, func(s probe.Score) probe.Score { return s })

func TestAnAbortCostsOneResult(t *testing.T) {
	setup := Setup{Engine: engine(t, testenv.Pinned), Devices: []string{"blas", "none"}}
	table := run(t, aborting, setup, nil, []int{0, 1, 2, 3})
	for item, scores := range table.Results {
		for target, s := range scores {
			aborts := item%2 == 1 && target == 0
			if aborts && (s.Outcome != probe.Failed || !strings.Contains(s.Cause, "ggml_can_mul_mat")) ||
				!aborts && (s.Outcome != probe.Holds || s.NMSE != float64(item)) {
				t.Errorf("item %d on %s: got %+v", item, table.Targets[target].Name, s)
			}
		}
	}
	if len(table.Results) != 4 {
		t.Errorf("got %d results", len(table.Results))
	}
}

func TestAnInterruptGivesNoTable(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	setup := Setup{Engine: engine(t, testenv.Pinned), Devices: []string{"none"}}
	list := grid(t, "dense", "all", 4096, 512, 512)
	_, err := Search.Run(ctx, setup, list, Options{Progress: func(int64, int64) { cancel() }})
	if !errors.Is(err, child.ErrInterrupted) {
		t.Errorf("got %v", err)
	}
}
