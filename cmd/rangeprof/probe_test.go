//go:build cgo && unix

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/internal/testenv"
)

func TestProbe(t *testing.T) { engineScripts(t, "testdata/probe") }

func TestTheExampleWorkflowFailsABuildWithNoPrescale(t *testing.T) {
	workflow, err := os.ReadFile("../../examples/gate.yml")
	if err != nil {
		t.Fatal(err)
	}
	step := regexp.MustCompile(`run: rangeprof (probe .*)`).FindSubmatch(workflow)[1]
	args := strings.Fields(string(step))
	args[slices.Index(args, "--llama")+1] = testenv.Engine(t, testenv.Pinned).Dir
	cmd := exec.Command("rangeprof", append(args, "--tokens", "22", "--rows", "16")...)
	cmd.Env = append(cmd.Environ(), testenv.GPU(t)...)
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != 1 || !regexp.MustCompile(`65504 .* FAILS`).Match(out) {
		t.Errorf("got status %d and\n%s", cmd.ProcessState.ExitCode(), out)
	}
}

func TestProbeReplay(t *testing.T) {
	const k, one, two = 32, 0x3c00, 0x4000 // the last two in f16
	weights := make([]uint16, 2*k)
	activation := make([]float32, k)
	weights[0] = one
	weights[k] = two
	activation[0] = 90112
	saved := probe.Saved{Site: "blk.2.ffn_down_exps", Expected: []float32{2 * 90112, 90112}, Matmul: probe.Matmul{
		Weights: &probe.Weights{Type: gguf.F16, K: k, Rows: 1, Experts: 2, Data: ggml.Raw(weights)},
		Tokens:  1, Activation: activation, IDs: []int32{1, 0},
	}}
	path := filepath.Join(t.TempDir(), "case.gguf")
	if err := saved.Write(path); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		flags  []string
		status int
		want   string
	}{
		{[]string{"--device", "none"}, 1,
			`case.gguf +blk.2.ffn_down_exps +MUL_MAT_ID +f16 +32 +1 +1 +90112 +5.0e-4 +NaN/inf\n`},
		{[]string{"--webgpu", "2^-6"}, 0, `5.0e-4 +0\n(?s:.*)PASS`},
		{[]string{"--webgpu", "f16+clamp"}, 1, `7.5e-2 wrong`}, // (1 - 65504/90112)²
		{[]string{"--webgpu", "f16+clamp", "--max-nmse", "0.1"}, 0, `7.5e-2\n`},
		{[]string{"--device", "BLAS"}, 2, `unsupported(?s:.*)nothing was probed`},
	} {
		cmd := exec.Command("rangeprof", append([]string{"probe", "replay", path}, c.flags...)...)
		cmd.Env = append(append(cmd.Environ(), testenv.GPU(t)...),
			"RANGEPROF_LLAMA="+testenv.Engine(t, testenv.Pinned).Dir)
		out, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != c.status || !regexp.MustCompile(c.want).Match(out) {
			t.Errorf("%s: got status %d and\n%s", c.flags, cmd.ProcessState.ExitCode(), out)
		}
	}
}
