//go:build cgo

// Package remedies plants a fault, applies each remedy just as the report prints it, and sees that
// the real engine no longer makes the fault.
package remedies

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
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

// These are names that a shell would take apart.
const (
	model      = "it's $a model.gguf"
	promptFile = "a `prompt`.txt"
)

// text has more tokens than Vulkan's kernels for a few take, and fewer than BLAS does.
var text = " the and" + strings.Repeat(" to", 14)

type remedy struct {
	How, Command    string
	Backends, Sites []string
	Partial         bool
	Prescale        float64
	AddedBytes      int64 `json:"added_bytes"`
}

type report struct {
	Findings []struct{ Problem, Site string }
	Remedies []remedy
}

// faults lists the sites where the engine made NaN or inf, or clamped a result.
func (r report) faults() (sites []string) {
	for _, f := range r.Findings {
		if f.Problem == "nonfinite" || f.Problem == "clamped" {
			sites = append(sites, f.Site)
		}
	}
	return sites
}

// A trial is a model that breaks on a backend.
type trial struct {
	name, backend string
	spec          synth.Spec
	// want has each remedy that the report must print for that backend, in order: its sort, and the
	// sites that it cures if that is not all of them.
	want []string
	// quantize, if set, is a command that makes the model from the spec's file, spec.gguf.
	quantize string
}

func planted(weights gguf.Type, plants ...synth.Plant) synth.Spec {
	spec := synth.Dense().WithType(weights)
	spec.Layers = 3
	for _, p := range plants {
		p.Token = cmp.Or(p.Token, " the")
		spec.Plants = append(spec.Plants, p)
	}
	return spec
}

var (
	input    = synth.Plant{Kind: profile.Input, Site: "blk.0.ffn_down", Magnitude: 9.1e4}
	result   = synth.Plant{Kind: profile.Output, Site: "blk.1.ffn_up", Token: " and", Magnitude: 2e5}
	blockSum = synth.Plant{Kind: profile.BlockSum, Site: "blk.1.ffn_down", Magnitude: 145894}
	key      = synth.Plant{Kind: profile.Key, Site: "blk.1.attn", Magnitude: 7e4}
)

func trials() []trial {
	tied := planted(gguf.F16).Scaled("output_norm.weight", 1e5)
	tied.TiedHead = true
	// A run on lavapipe is slow, so its three faults share a model.
	three := planted(gguf.Q8_0, input, result).WithHeavyWeight(2, 2e5)
	onVulkan := []string{"fix", "flag", "env", "quantize", "patch blk.1.ffn_up", "prescale blk.0.ffn_down blk.1.ffn_up"}
	// Its other weights have several types, which the remedy must keep.
	mixed := planted(gguf.Q4_K, blockSum).WithType(gguf.F32)
	const makeMixed = `llama-quantize --tensor-type 'blk.1.ffn_down=q4_1' spec.gguf "$0" Q4_K_M 1`
	onCPU := []string{"fix", "quantize", "prescale"}
	return []trial{
		{name: "input, result and weight", backend: "vulkan", spec: three, want: onVulkan},
		{name: "input", backend: "cpu", spec: planted(gguf.F16, input), want: onCPU},
		{name: "input of a tied head", backend: "cpu", spec: tied, want: onCPU},
		{name: "block sum", backend: "cpu", spec: mixed, quantize: makeMixed, want: onCPU},
		{name: "key", backend: "cpu", spec: planted(gguf.F32, key), want: []string{"fix", "flag"}},
	}
}

func TestRemedies(t *testing.T) {
	binary := testenv.Binary(t)
	for _, c := range trials() {
		t.Run(c.name, func(t *testing.T) { c.run(newShell(t, binary, c.backend)) })
	}
	t.Run("too small a prescale", func(t *testing.T) { tooSmallAPrescale(newShell(t, binary, "cpu")) })
}

func (c trial) run(s shell) {
	s.check(c.spec.Write(filepath.Join(s.dir, "spec.gguf")))
	s.run("sh", "-c", cmp.Or(c.quantize, `mv spec.gguf "$0"`), model)
	before := s.profile(model, nil)
	var printed []string
	for _, r := range before.Remedies {
		if !slices.Contains(r.Backends, c.backend) {
			continue
		}
		name := r.How
		if r.Partial {
			name += " " + strings.Join(r.Sites, " ")
		}
		printed = append(printed, name)
		s.Run(r.How, func(t *testing.T) { s.in(t).checkCures(r, before.faults()) })
	}
	if !slices.Equal(printed, c.want) {
		s.Errorf("the remedies are %q, want %q", printed, c.want)
	}
}

// checkCures checks that a remedy's sites had faults, and that just the others' are left after it.
func (s shell) checkCures(r remedy, before []string) {
	var left []string
	if r.Partial {
		left = slices.DeleteFunc(slices.Clone(before), func(site string) bool { return slices.Contains(r.Sites, site) })
	}
	after := s.apply(r).faults()
	faulty := len(r.Sites)
	if r.How == "fix" {
		faulty = 1 // it also lists what breaks only on other backends
	}
	if len(before)-len(left) < faulty || !slices.Equal(after, left) {
		s.Errorf("for %v, the faults were at %v and are at %v", r.Sites, before, after)
	}
}

// apply applies a remedy, and profiles again.
func (s shell) apply(r remedy) report {
	switch r.How {
	case "fix":
		worstStatus := 0
		if slices.Contains(r.Sites, "output") {
			worstStatus = 1 // the tied head's logits are too large as well, and must stay
		}
		// The CPU proves the new file sooner than lavapipe.
		const define = `rangeprof() { "$0" "$@" -t 1 --device none; }; `
		s.output(worstStatus, nil, "sh", "-c", define+r.Command, s.binary)
		return s.profile(strings.Replace(model, ".gguf", "-fixed.gguf", 1), nil)
	case "flag":
		return s.profile(model, nil, strings.Fields(r.Command)...)
	case "env":
		return s.profile(model, strings.Fields(r.Command))
	case "quantize":
		s.run("sh", "-c", r.Command)
		mixed := strings.Replace(model, ".gguf", "-mixed.gguf", 1)
		s.checkOnlyChanged(mixed, r)
		return s.profile(mixed, nil)
	case "patch":
		return s.profile(model, s.patched(r.Sites, r.Command, 1))
	case "prescale":
		return s.profile(model, s.patched(r.Sites, "", r.Prescale))
	}
	s.Fatalf("no test applies a remedy by %s", r.How)
	return report{}
}

// A patch must cure by what it asks for, and not by being there.
func tooSmallAPrescale(s shell) {
	s.check(planted(gguf.Q4_1, blockSum).Write(filepath.Join(s.dir, model)))
	after := s.profile(model, s.patched([]string{blockSum.Site}, "", 0.5))
	if !slices.Contains(after.faults(), blockSum.Site) {
		s.Errorf("the faults are at %v", after.faults())
	}
}

// A shell runs commands in a folder of its own, with the pinned engine on one backend.
type shell struct {
	*testing.T
	binary, dir string
	env, flags  []string
}

func newShell(t *testing.T, binary, backend string) shell {
	s := shell{T: t, binary: binary, dir: t.TempDir(), flags: []string{"--device", "none"}}
	programs := filepath.Dir(testenv.Program(t, testenv.Pinned, "llama-quantize"))
	s.env = []string{
		"RANGEPROF_LLAMA=" + testenv.Engine(t, testenv.Pinned).Dir,
		"PATH=" + programs + string(filepath.ListSeparator) + os.Getenv("PATH"),
	}
	s.check(os.WriteFile(filepath.Join(s.dir, promptFile), []byte(text), 0o600))
	if backend == "vulkan" {
		s.env = append(s.env, testenv.Lavapipe(t)...)
		s.flags = nil
	}
	return s
}

func (s shell) in(t *testing.T) shell {
	s.T = t
	return s
}

func (s shell) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// output runs a program, which must not exit with more than worstStatus.
func (s shell) output(worstStatus int, env []string, program string, args ...string) []byte {
	s.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(s.Context(), program, args...)
	cmd.Dir = s.dir
	cmd.Stderr = &stderr
	cmd.Env = slices.Concat(os.Environ(), s.env, env)
	stdout, err := cmd.Output()
	if status := cmd.ProcessState.ExitCode(); status < 0 || status > worstStatus {
		s.Fatalf("%v %v: %v\n%s", env, args, err, &stderr)
	}
	return stdout
}

func (s shell) run(program string, args ...string) {
	s.Helper()
	s.output(0, nil, program, args...)
}

// profile runs a model to its end. Exit status 1 says that it met a fault.
func (s shell) profile(file string, env []string, flags ...string) (r report) {
	s.Helper()
	args := []string{file, "-f", promptFile, "-c", "64", "-t", "1", "-o", "p.arrow", "--format", "json"}
	args = slices.Concat(args, s.flags, flags)
	s.check(json.Unmarshal(s.output(1, env, s.binary, args...), &r))
	return r
}

// weightOf names a site's weight. The head in these trials is tied.
func weightOf(site string) string {
	if site == "output" {
		return "token_embd.weight"
	}
	return site + ".weight"
}

// patched returns the setting under which llama.cpp has a patch at some sites.
func (s shell) patched(sites []string, calls string, prescale float64) []string {
	weights := ","
	for _, site := range sites {
		weights += weightOf(site) + ","
	}
	source, err := filepath.Abs("testdata/patch.c")
	s.check(err)
	library := filepath.Join(s.dir, "patch.so")
	s.run("cc", "-shared", "-fPIC", "-o", library, source, "-ldl",
		fmt.Sprintf("-DWEIGHTS=%q", weights), "-DCALLS="+calls, fmt.Sprintf("-DPRESCALE=%g", prescale))
	return []string{"LD_PRELOAD=" + library}
}

// tensors returns the bytes of each tensor in a file.
func (s shell) tensors(file string) map[string][]byte {
	path := filepath.Join(s.dir, file)
	m, err := gguf.Open(path)
	s.check(err)
	data, err := os.ReadFile(path)
	s.check(err)
	tensors := map[string][]byte{}
	for _, t := range m.Tensors {
		tensors[t.Name] = data[t.Offset:][:t.Size]
	}
	return tensors
}

// checkOnlyChanged checks that just a remedy's weights changed, and grew by what it said.
func (s shell) checkOnlyChanged(file string, r remedy) {
	after := s.tensors(file)
	var added int64
	for name, before := range s.tensors(model) {
		isNamed := slices.ContainsFunc(r.Sites, func(site string) bool { return weightOf(site) == name })
		if changed := !bytes.Equal(before, after[name]); changed != isNamed {
			s.Errorf("%s changed: %v, by %s", name, changed, r.Command)
		}
		added += int64(len(after[name]) - len(before))
	}
	if added != r.AddedBytes {
		s.Errorf("it added %d bytes, and said %d", added, r.AddedBytes)
	}
}
