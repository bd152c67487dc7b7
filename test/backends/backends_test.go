//go:build cgo

// Package backends compares the predictions for the CPU and Vulkan with what those
// backends do: each must break where it is predicted to, and nowhere else.
package backends

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

func TestMain(m *testing.M) {
	child.Serve()
	os.Exit(m.Run())
}

// The planted tokens stand within the first 8, so they are in a full batch at
// any ubatch. With BOS the text has 64 tokens.
var (
	tokens = []string{" the", " and", " one", " is"}
	text   = strings.Join(tokens, "") + strings.Repeat(" to", 59)
)

// A trial is one run. Each plant has a layer of its own, and the repair lets
// the run go on from one to the next.
type trial struct {
	backend string
	weights gguf.Type
	ubatch  int
	flash   string
	plants  []synth.Plant
}

// usesPath reports whether the trial's settings lead down a narrowing's path.
// The pinned engine has BLAS, and lavapipe none of the hardware that Only names.
func (c trial) usesPath(n *gate.Narrowing) bool {
	otherAttention := "with flash"
	if c.flash == "on" {
		otherAttention = "without flash"
	}
	inWidths := c.ubatch >= n.Widths[0] && (n.Widths[1] == 0 || c.ubatch <= n.Widths[1])
	goesToBLAS := strings.Contains(n.With, "BLAS") && c.ubatch >= 32
	return n.Only == "" && inWidths && !goesToBLAS && !strings.Contains(n.With, otherAttention)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (c trial) record(t *testing.T) *profile.Ranges {
	spec := synth.Dense().WithType(c.weights)
	dir := t.TempDir()
	spec.Layers = len(c.plants)
	for i, p := range c.plants {
		p.Site = fmt.Sprintf("blk.%d.%s", i, p.Site)
		if p.Token == "" {
			p.Token = tokens[i]
		}
		switch p.Kind {
		case profile.Weight:
			spec = spec.WithHeavyWeight(i, p.Magnitude)
		case profile.RunningSum:
			spec = spec.WithRunningSum(i, p.Token, p.Magnitude)
		default:
			spec.Plants = append(spec.Plants, p)
		}
	}
	job := llama.Job{Kinds: profile.Kinds, Prompts: []prompt.Prompt{{Text: text}}, Options: llama.Options{
		Engine: llama.EngineOf(testenv.Engine(t, testenv.Pinned)), Model: filepath.Join(dir, "model.gguf"),
		GPULayers: llama.AllLayers, Devices: []string{"none"}, Ubatch: c.ubatch, Flash: c.flash, Threads: 1,
	}}
	var options child.Options
	if c.backend == "vulkan" {
		job.Devices = nil
		options.Env = testenv.Lavapipe(t)
	}
	must(t, spec.Write(job.Model))
	w, err := profile.Create(filepath.Join(dir, "p.arrow"), profile.Run{})
	must(t, err)
	must(t, llama.Record(t.Context(), job, profile.Run{}, w, options, nil))
	p, err := profile.Open(w.Path())
	must(t, err)
	defer p.Close()
	ranges, err := p.Measure(t.Context())
	must(t, err)
	return ranges
}

// rowOf identifies a row of the table. A prediction has a copy of it, with the limit
// at its site.
func rowOf(backend string, n *gate.Narrowing) string {
	row := *n
	if row.OverScale {
		row.Limit = 0
	}
	return fmt.Sprintf("%s narrows %+v", backend, row)
}

// run compares layers, since a fault of attention shows at one of its matmuls.
// It marks the narrowings that it saw break.
func (c trial) run(t *testing.T, confirmed map[string]bool) {
	ranges := c.record(t)
	backend, err := gate.FindBackend(c.backend)
	must(t, err)
	byLayer := map[int32][]*gate.Narrowing{}
	for _, p := range backend.Predict(ranges) {
		if c.usesPath(p.Narrowing) {
			byLayer[p.Site.Layer] = append(byLayer[p.Site.Layer], p.Narrowing)
		}
	}
	for layer, plant := range c.plants {
		meetsPlant := func(a *profile.Activation) bool {
			return a.Kind == plant.Kind && a.Sites[0].Layer == int32(layer) &&
				float64(a.Largest.MaxAbs) > 0.9*plant.Magnitude
		}
		if !slices.ContainsFunc(slices.Concat(ranges.Activations, ranges.Weights), meetsPlant) {
			t.Errorf("the %s of %g was not met", plant.Kind, plant.Magnitude)
		}
		predicted := byLayer[int32(layer)]
		broke := slices.ContainsFunc(ranges.Run.Faults, func(f profile.Fault) bool { return f.Layer == int32(layer) })
		if broke != (predicted != nil) {
			t.Errorf("%s of %g: %d predictions, and the faults are %+v",
				plant.Kind, plant.Magnitude, len(predicted), ranges.Run.Faults)
		}
		for _, n := range predicted {
			// The query is also the input of KQ.
			if broke && (n.Kind == plant.Kind || n.Kind == profile.Input && plant.Kind == profile.Query) {
				confirmed[rowOf(backend.Name, n)] = true
			}
		}
	}
}

// usualScale is what the trials' model multiplies its scores by.
func usualScale() float64 { return 1 / math.Sqrt(float64(synth.Dense().HeadSize)) }

func trials() (all []trial) {
	matmuls := []synth.Plant{
		{Kind: profile.Input, Site: "ffn_down", Magnitude: 9.1e4},
		{Kind: profile.BlockSum, Site: "ffn_down", Magnitude: 145894},
		{Kind: profile.Output, Site: "ffn_up", Magnitude: 68706},
		{Kind: profile.Input, Site: "ffn_down", Magnitude: 1e7},
	}
	for _, weights := range []gguf.Type{gguf.F32, gguf.F16, gguf.BF16, gguf.Q8_0, gguf.Q4_0, gguf.Q4_1, gguf.Q4_K} {
		all = append(all, trial{"cpu", weights, 31, "on", matmuls}, trial{"cpu", weights, 32, "on", matmuls})
	}
	// Each type costs lavapipe seconds of compiling, until Mesa has cached it.
	for _, weights := range []gguf.Type{gguf.F32, gguf.F16, gguf.BF16, gguf.Q4_1} {
		all = append(all, trial{"vulkan", weights, 8, "on", matmuls}, trial{"vulkan", weights, 9, "on", matmuls})
	}
	for _, kind := range []profile.Kind{profile.Weight, profile.RunningSum} {
		alone := []synth.Plant{{Kind: kind, Magnitude: 2e5}}
		all = append(all, trial{"cpu", gguf.Q8_0, 31, "on", alone})
		for _, weights := range []gguf.Type{gguf.F32, gguf.BF16, gguf.Q4_1} {
			all = append(all, trial{"vulkan", weights, 8, "on", alone}, trial{"vulkan", weights, 9, "on", alone})
		}
	}
	attention := []synth.Plant{
		{Kind: profile.Score, Site: "attn", Magnitude: 1e5},
		{Kind: profile.ValueSum, Site: "attn", Magnitude: 1e5, Token: " to", Repeats: 40},
		{Kind: profile.Query, Site: "attn", Magnitude: 7e4},
	}
	// This sum exceeds even the limit of a kernel that divides it by 8.
	largeSum := []synth.Plant{{Kind: profile.ValueSum, Site: "attn", Magnitude: 1e6, Token: " to", Repeats: 40}}
	all = append(all,
		trial{"cpu", gguf.F32, 64, "on", attention},
		trial{"vulkan", gguf.F32, 8, "off", attention},
		trial{"vulkan", gguf.F32, 9, "on", largeSum})
	// KQ has f32 inputs for one token alone.
	query := []synth.Plant{{Kind: profile.Query, Site: "attn", Magnitude: 7e4}}
	all = append(all, trial{"vulkan", gguf.F32, 1, "off", query}, trial{"vulkan", gguf.F32, 2, "off", query})
	// Flash attention scales the query before it narrows it.
	edge := profile.F16Max / usualScale()
	all = append(all, trial{"vulkan", gguf.F32, 8, "on", []synth.Plant{
		{Kind: profile.Query, Site: "attn", Magnitude: 0.9 * edge},
		{Kind: profile.Query, Site: "attn", Magnitude: 1.1 * edge},
	}})
	for backend, ubatch := range map[string]int{"cpu": 31, "vulkan": 9} {
		all = append(all,
			trial{backend, gguf.F32, ubatch, "on", attention},
			trial{backend, gguf.F32, ubatch, "off", attention})
		for _, kind := range []profile.Kind{profile.Key, profile.Value} {
			cache := []synth.Plant{{Kind: kind, Site: "attn", Magnitude: 7e4}}
			all = append(all, trial{backend, gguf.F32, 8, "on", cache})
		}
	}
	return all
}

func TestBackendsBreakWherePredicted(t *testing.T) {
	confirmed := map[string]bool{}
	for _, c := range trials() {
		name := fmt.Sprintf("%s-%s-%s-ub%d-fa-%s", c.backend, c.plants[0].Kind, c.weights, c.ubatch, c.flash)
		t.Run(name, func(t *testing.T) { c.run(t, confirmed) })
	}
	for _, b := range gate.Backends {
		for i := range b.Narrowings {
			n := &b.Narrowings[i]
			if b.Tested && canBreakInATrial(n) && !confirmed[rowOf(b.Name, n)] {
				t.Errorf("no trial shows that %s", rowOf(b.Name, n))
			}
		}
	}
}

func canBreakInATrial(n *gate.Narrowing) bool {
	switch {
	case n.Only != "", n.OnCPU:
		return false // lavapipe lacks the hardware, and the pinned engine refuses no matmul
	case n.Kind == profile.Score, n.Kind == profile.Output && n.Sites != nil:
		return false // llama.cpp asks for f32 scores, and KQV is no larger than V
	case n.Kind == profile.Cast, n.Kind == profile.Weight && n.Sites != nil:
		return false // the model has no such cast, and no weight with a matrix for each head
	}
	return n.Ops == nil || slices.Contains(n.Ops, "MUL_MAT") // the model has no direct convolution
}

func TestSitesHaveWhatTheTableAsksAbout(t *testing.T) {
	for _, flash := range []string{"on", "off"} {
		c := trial{"cpu", gguf.F16, 8, flash, []synth.Plant{{Kind: profile.Query, Site: "attn", Magnitude: 100}}}
		sites := map[string]profile.Site{}
		for _, s := range c.record(t).Run.Sites {
			sites[s.Role] = s
			if s.SourcePrecision != "" {
				t.Errorf("%s asks for %s sources, in a build that cannot", s.Name, s.SourcePrecision)
			}
		}
		if got := sites["attn"].Scale; got != float32(usualScale()) {
			t.Errorf("-fa %s: the scale is %v, want %v", flash, got, usualScale())
		}
		if got := sites["ffn_down"].SourceType; got != "f32" {
			t.Errorf("-fa %s: ffn_down's second source is %q, want f32", flash, got)
		}
	}
}
