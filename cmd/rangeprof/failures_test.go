//go:build cgo && unix

package main

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

// A publicFailure is a small model with the kind and size of an f16 failure that
// someone has reported.
type publicFailure struct {
	spec  synth.Spec
	plant synth.Plant
}

func publicFailures() map[string]publicFailure {
	dense := synth.Dense()
	return map[string]publicFailure{
		"an expert's down projection": {spec: synth.MoE().WithType(gguf.F16), plant: synth.Plant{
			Kind: profile.Input, Site: "blk.1.ffn_down_exps", Expert: 3, Magnitude: 2.9e5,
		}},
		"a block sum": {spec: dense.WithType(gguf.Q4_1), plant: synth.Plant{
			Kind: profile.BlockSum, Site: "blk.1.ffn_down", Magnitude: 145894,
		}},
		"a result of ordinary inputs": {spec: dense, plant: synth.Plant{
			Kind: profile.Output, Site: "blk.1.attn_output", Magnitude: 68706,
		}},
		"a result that is clamped": {spec: dense.WithType(gguf.F16), plant: synth.Plant{
			Kind: profile.Output, Site: "blk.0.ffn_down", Magnitude: 1e5,
		}},
		"a feed-forward's result": {spec: dense.WithType(gguf.F16), plant: synth.Plant{
			Kind: profile.Output, Site: "blk.2.ffn_down", Magnitude: 66246,
		}},
		"a score": {spec: dense,
			plant: synth.Plant{Kind: profile.Score, Site: "blk.1.attn", Magnitude: 8e4}},
		"the sum over V": {spec: dense, plant: synth.Plant{
			Kind: profile.ValueSum, Site: "blk.1.attn", Magnitude: 8e4, Repeats: 3,
		}},
		"the residual stream": {spec: dense, plant: synth.Plant{
			Kind: profile.NormInput, Site: "blk.1.ffn_norm", Magnitude: 1e5,
		}},
	}
}

type jsonFinding struct {
	Problem, Site string
	Kind          profile.Kind
	Expert        *int
	Position      int
	Value         float64
}

// findingsOf runs a model with default flags, and returns the findings.
func findingsOf(t *testing.T, spec synth.Spec, prompt string, gpu bool, flags ...string) []jsonFinding {
	t.Helper()
	cmd := exec.Command("rangeprof", append(flags, "model.gguf", "-p", prompt, "--format", "json")...)
	cmd.Dir = t.TempDir()
	cmd.Env = append(os.Environ(), "RANGEPROF_LLAMA="+testenv.Engine(t, testenv.Pinned).Dir)
	if gpu {
		cmd.Env = append(cmd.Env, testenv.GPU(t)...)
	} else {
		cmd.Args = append(cmd.Args, "--device", "none")
	}
	if err := spec.Write(filepath.Join(cmd.Dir, "model.gguf")); err != nil {
		t.Fatal(err)
	}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, _ := cmd.Output()
	var report struct{ Findings []jsonFinding }
	if err := json.Unmarshal(out, &report); err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	faulted := slices.ContainsFunc(report.Findings, func(f jsonFinding) bool {
		return f.Problem == "nonfinite" || f.Problem == "clamped"
	})
	want := 0
	if faulted {
		want = exitFailed
	}
	if cmd.ProcessState.ExitCode() != want {
		t.Errorf("exit status %d, want %d: %s", cmd.ProcessState.ExitCode(), want, &stderr)
	}
	return report.Findings
}

func TestPublicFailuresAreNamed(t *testing.T) {
	const token = " the"
	for name, failure := range publicFailures() {
		for device, gpu := range map[string]bool{"CPU": false, "GPU": true} {
			t.Run(name+"/"+device, func(t *testing.T) {
				plant := failure.plant
				spec := failure.spec
				plant.Token = token
				spec.Plants = []synth.Plant{plant}
				// The magnitude arrives at the prompt's last " the", before its last word.
				prompt := strings.Repeat("One of the many. ", max(1, plant.Repeats)-1) + synth.DemoPrompt
				position := len(spec.Tokenize(prompt[:strings.LastIndex(prompt, token+" ")]))

				findings := findingsOf(t, spec, prompt, gpu)
				i := slices.IndexFunc(findings, func(f jsonFinding) bool { return f.Problem != "near" })
				if i < 0 {
					t.Fatalf("the findings are %+v", findings)
				}
				first := findings[i]
				if first.Kind != plant.Kind || first.Site != plant.Site ||
					first.Position != position || !(math.Abs(first.Value/plant.Magnitude-1) < 0.03) ||
					spec.Experts > 0 && *first.Expert != plant.Expert {
					t.Errorf("want %+v at position %d first; the findings are %+v", plant, position, findings)
				}

				spec.Plants[0].Magnitude /= 10
				if findings := findingsOf(t, spec, prompt, gpu); len(findings) > 0 {
					t.Errorf("its healthy twin has %+v", findings)
				}
			})
		}
	}
}
