//go:build cgo

// Package backends holds the predictions for the CPU and Vulkan to what those
// backends do: each must break where it is predicted to, and nowhere else.
package backends

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/hook/llama"
	"github.com/rangeprof/rangeprof/hook/llama/child"
	"github.com/rangeprof/rangeprof/hook/llama/prompt"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

func TestMain(m *testing.M) {
	child.Serve()
	os.Exit(m.Run())
}

// The planted tokens stand within the first 8, so they are in a full batch at
// any width. With BOS the text has 64 tokens.
var (
	tokens = []string{" the", " and", " one", " is"}
	text   = strings.Join(tokens, "") + strings.Repeat(" to", 59)
)

// A trial is one run. Each plant has a layer of its own, and the repair lets
// the run go on from one to the next.
type trial struct {
	backend string
	weights gguf.Type
	width   int
	flash   string
	plants  []synth.Plant
}

// takes reports whether the trial's settings lead down a narrowing's path.
// The pinned engine has BLAS, and lavapipe none of the hardware that Only names.
func (c trial) takes(n *profile.Narrowing) bool {
	return n.Only == "" && c.width >= n.Widths[0] && (n.Widths[1] == 0 || c.width <= n.Widths[1]) &&
		(!strings.Contains(n.With, "BLAS") || c.width < 32) &&
		!strings.Contains(n.With, map[string]string{"on": "without flash", "off": "with flash"}[c.flash])
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (c trial) record(t *testing.T) *profile.Ranges {
	spec, dir := synth.Dense().WithType(c.weights), t.TempDir()
	spec.Layers = len(c.plants)
	for i, p := range c.plants {
		p.Site = fmt.Sprintf("blk.%d.%s", i, p.Site)
		if p.Token == "" {
			p.Token = tokens[i]
		}
		spec.Plants = append(spec.Plants, p)
	}
	job := llama.Job{Kinds: profile.Kinds, Prompts: []prompt.Prompt{{Text: text}}, Options: llama.Options{
		Engine: llama.EngineOf(testenv.Engine(t, testenv.Pinned)), Model: filepath.Join(dir, "model.gguf"),
		GPULayers: llama.AllLayers, Devices: []string{"none"}, Ubatch: c.width, Flash: c.flash, Threads: 1,
	}}
	var options child.Options
	if c.backend == "vulkan" {
		job.Devices, options.Env = nil, testenv.Lavapipe(t)
	}
	check(t, spec.Write(job.Model))
	w, err := profile.Create(filepath.Join(dir, "p.arrow"), profile.Run{})
	check(t, err)
	check(t, llama.Record(t.Context(), job, profile.Run{}, w, options, nil))
	p, err := profile.Open(w.Path())
	check(t, err)
	defer p.Close()
	ranges, err := p.Measure(t.Context())
	check(t, err)
	return ranges
}

// run compares layers, since a fault of attention shows at one of its products.
// It marks the narrowings that it saw break.
func (c trial) run(t *testing.T, proved map[*profile.Narrowing]bool) {
	ranges := c.record(t)
	backend, err := profile.FindBackend(c.backend)
	check(t, err)
	paths := map[int32][]*profile.Narrowing{}
	for _, p := range ranges.Predict(backend) {
		if c.takes(p.Narrowing) {
			paths[p.Site.Layer] = append(paths[p.Site.Layer], p.Narrowing)
		}
	}
	for layer, plant := range c.plants {
		if !slices.ContainsFunc(ranges.Activations, func(a *profile.Activation) bool {
			return a.Kind == plant.Kind && a.Sites[0].Layer == int32(layer) && float64(a.Largest.MaxAbs) > 0.9*plant.Magnitude
		}) {
			t.Errorf("the %s of %g was not met", plant.Kind, plant.Magnitude)
		}
		predicted := paths[int32(layer)]
		broke := slices.ContainsFunc(ranges.Run.Faults, func(f profile.Fault) bool { return f.Layer == int32(layer) })
		if broke != (predicted != nil) {
			t.Errorf("%s of %g: %d predictions, and the faults are %+v", plant.Kind, plant.Magnitude, len(predicted), ranges.Run.Faults)
		}
		for _, n := range predicted {
			proved[n] = proved[n] || broke && n.Kind == plant.Kind
		}
	}
}

func trials() (all []trial) {
	products := []synth.Plant{
		{Kind: profile.Input, Site: "ffn_down", Magnitude: 9.1e4},
		{Kind: profile.BlockSum, Site: "ffn_down", Magnitude: 145894},
		{Kind: profile.Output, Site: "ffn_up", Magnitude: 68706},
		{Kind: profile.Input, Site: "ffn_down", Magnitude: 1e7},
	}
	for _, weights := range []gguf.Type{gguf.F32, gguf.F16, gguf.BF16, gguf.Q8_0, gguf.Q4_0, gguf.Q4_1, gguf.Q4_K} {
		all = append(all, trial{"cpu", weights, 31, "on", products}, trial{"cpu", weights, 32, "on", products})
	}
	// Each type costs lavapipe seconds of compiling, until Mesa has cached it.
	for _, weights := range []gguf.Type{gguf.F32, gguf.F16, gguf.BF16, gguf.Q4_1} {
		all = append(all, trial{"vulkan", weights, 8, "on", products}, trial{"vulkan", weights, 9, "on", products})
	}
	attention := []synth.Plant{
		{Kind: profile.Score, Site: "attn", Magnitude: 1e5},
		{Kind: profile.ValueSum, Site: "attn", Magnitude: 1e5, Token: " to", Repeats: 40},
		{Kind: profile.Query, Site: "attn", Magnitude: 7e4},
	}
	// This sum passes even the limit of a kernel that divides it by 8.
	greatSum := []synth.Plant{{Kind: profile.ValueSum, Site: "attn", Magnitude: 1e6, Token: " to", Repeats: 40}}
	all = append(all, trial{"cpu", gguf.F32, 64, "on", attention}, trial{"vulkan", gguf.F32, 8, "off", attention}, trial{"vulkan", gguf.F32, 9, "on", greatSum})
	for backend, width := range map[string]int{"cpu": 31, "vulkan": 9} {
		all = append(all, trial{backend, gguf.F32, width, "on", attention}, trial{backend, gguf.F32, width, "off", attention})
		for _, kind := range []profile.Kind{profile.Key, profile.Value} {
			all = append(all, trial{backend, gguf.F32, 8, "on", []synth.Plant{{Kind: kind, Site: "attn", Magnitude: 7e4}}})
		}
	}
	return all
}

func TestBackendsBreakWherePredicted(t *testing.T) {
	proved := map[*profile.Narrowing]bool{}
	for _, c := range trials() {
		t.Run(fmt.Sprintf("%s-%s-%s-ub%d-fa-%s", c.backend, c.plants[0].Kind, c.weights, c.width, c.flash), func(t *testing.T) { c.run(t, proved) })
	}
	for _, b := range profile.Backends {
		for i := range b.Narrowings {
			// llama.cpp always asks for f32 scores, so no model of its own breaks there.
			if n := &b.Narrowings[i]; b.Tested && n.Only == "" && n.Kind != profile.Score && !proved[n] {
				t.Errorf("no trial shows that %s narrows %+v", b.Name, *n)
			}
		}
	}
}
