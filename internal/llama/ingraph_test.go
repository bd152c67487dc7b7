//go:build cgo

package llama_test

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
)

// bothWays records a job with its reductions in the graph and with stops, and compares the two.
// It returns the first. Each prompt is a batch of its own, unless the job says otherwise.
func (g target) bothWays(t *testing.T, job llama.Job) result {
	t.Helper()
	job.Parallel = max(1, job.Parallel)
	job.Reduce = llama.ReduceOnDevice
	stopped := g.record(t, job)
	job.Reduce = llama.ReduceInGraph
	inGraph := g.record(t, job)
	if err := sameProfile(inGraph, stopped); err != nil {
		t.Error(err)
	}
	if stopped.Reduction.Graphs != 0 || inGraph.Reduction.Distrusted != nil {
		t.Errorf("reduced as %+v, and with stops as %+v", inGraph.Reduction, stopped.Reduction)
	}
	return inGraph
}

// fusion is what fusing other nodes, or adding up in another order, can change a figure by.
const fusion = 2e-3

func sameProfile(got, want result) error {
	if err := sameRows(got, want, fusion); err != nil {
		return err
	}
	sameFacts := reflect.DeepEqual(got.Faults, want.Faults) && reflect.DeepEqual(got.Flushed, want.Flushed) &&
		slices.Equal(got.Gaps, want.Gaps) && slices.Equal(got.Excerpts, want.Excerpts)
	if !sameFacts || got.ChunksDone != want.ChunksDone {
		return fmt.Errorf("the faults, flushes and gaps are %+v, %v and %v, want %+v, %v and %v",
			got.Faults, got.Flushed, got.Gaps, want.Faults, want.Flushed, want.Gaps)
	}
	for _, w := range want.Sites {
		g := got.Sites[slices.IndexFunc(got.Sites, func(s profile.Site) bool { return s.Name == w.Name })]
		if g.Widths != w.Widths || !reflect.DeepEqual(g.Products, w.Products) || len(g.Growth) != len(w.Growth) {
			return fmt.Errorf("a site is %+v, want %+v", g, w)
		}
		sameChannel := func(a, b profile.Extreme) bool {
			// Without flash attention, the graph cannot pick the column of the largest sum over V, nor
			// that of the largest sum of probabilities, which is 1 in many.
			lacks := !a.Channel.Known() && (a.Kind == profile.ValueSum || a.Kind == profile.BlockSum && !w.HasWeight())
			return lacks || a.Channel.Index == b.Channel.Index && a.Channel.Width == b.Channel.Width
		}
		if !slices.EqualFunc(g.Extremes, w.Extremes, sameChannel) {
			return fmt.Errorf("%s has the extremes %+v, want %+v", w.Name, g.Extremes, w.Extremes)
		}
	}
	return nil
}

func TestReducingInTheGraphGivesTheSameProfile(t *testing.T) {
	for name, c := range map[string]struct {
		spec    synth.Spec
		change  func(*llama.Job)
		batches int64 // that never stop: all but the first, and the first of one token
	}{
		"heads with norms":    {synth.Dense(), func(*llama.Job) {}, 3},
		"generation":          {synth.Dense(), func(j *llama.Job) { j.Generate = 2 }, 10},
		"packed prompts":      {synth.Dense(), func(j *llama.Job) { j.Parallel, j.Generate = 2, 2 }, 4},
		"experts":             {synth.SharedExpert(), func(j *llama.Job) { j.Generate = 1 }, 6},
		"no flash attention":  {synth.Ragged(), func(j *llama.Job) { j.Flash = "off" }, 3},
		"a quantized cache":   {synth.Dense(), func(j *llama.Job) { j.CacheK, j.CacheV = "q8_0", "q8_0" }, 3},
		"layers on the CPU":   {synth.Dense(), func(j *llama.Job) { j.GPULayers = 2 }, 3},
		"inputs, and no head": {synth.Dense(), func(j *llama.Job) { j.Kinds = nil }, 3},
		"a recurrent state":   {synth.Recurrent(), func(*llama.Job) {}, 3},
		"a delta net":         {synth.Hybrid(), func(*llama.Job) {}, 3},
		"an encoder":          {synth.Encoder(), func(*llama.Job) {}, 3},
		"an encoder-decoder":  {synth.EncoderDecoder(), func(j *llama.Job) { j.Generate = 2 }, 10},
	} {
		t.Run(name, func(t *testing.T) {
			job := vulkan.job(t, c.spec, short...)
			c.change(&job)
			if got := vulkan.bothWays(t, job).Reduction.Graphs; got != c.batches {
				t.Errorf("%d batches ran without stops, want %d", got, c.batches)
			}
		})
	}
}

func TestReducingInTheGraphAgreesWithTheOracle(t *testing.T) {
	for _, g := range targets {
		spec := synth.MoE()
		job := g.job(t, spec, "Hello there", text)
		job.Parallel = 1
		job.Ubatch = 40
		job.Reduce = llama.ReduceInGraph
		r := g.record(t, job)
		tokens := spec.Tokenize(text)
		checkInputs(t, r.only(1, len(tokens)), spec, tokens)
		if r.Reduction.Graphs == 0 {
			t.Errorf("%s: every batch was stopped", g)
		}
	}
}

// Each fault is in the third prompt, long after the batch that runs with stops anyway.
func TestASuspectBatchOfTheGraphRunsAgainWithStops(t *testing.T) {
	clamped := synth.Plant{Kind: profile.Output, Site: "blk.1.ffn_down", Token: " the", Magnitude: 68706}
	tiny := synth.Plant{Kind: profile.Input, Site: "blk.1.ffn_down", Token: " the", Magnitude: 3e-9}
	dense := synth.Dense()
	theRow := int(dense.Tokenize(text)[positionOf(dense)]) * dense.Width
	for name, c := range map[string]struct {
		spec   synth.Spec
		change func(*llama.Job)
	}{
		"an overflow":                 {planted(largeInput), func(*llama.Job) {}},
		"one in a chunk's later part": {planted(largeInput), func(j *llama.Job) { j.Ubatch = 14 }},
		"one that is left":            {planted(largeInput), func(j *llama.Job) { j.NoRepair, j.Parallel = true, 2 }},
		"one with inputs alone":       {planted(largeInput), func(j *llama.Job) { j.Kinds = nil }},
		"a clamp":                     {planted(clamped), func(j *llama.Job) { j.Generate = 2 }},
		"a flush":                     {planted(tiny), func(*llama.Job) {}},
		"an infinite key":             {dense.WithHiddenKey(0, " the", 9e4), func(*llama.Job) {}},
		"NaN to trace":                {dense.WithValue("token_embd.weight", theRow, math.NaN()), func(*llama.Job) {}},
	} {
		t.Run(name, func(t *testing.T) {
			job := vulkan.job(t, c.spec.WithType(gguf.F16), short...)
			c.change(&job)
			r := vulkan.bothWays(t, job)
			if len(r.Faults)+len(r.Flushed) == 0 || r.Faults != nil && r.Faults[0].Prompt != 2 {
				t.Errorf("the faults are %+v", r.Faults)
			}
		})
	}
}

func TestABatchThatOnlyFillsTheCacheAgainCountsNothing(t *testing.T) {
	tiny := synth.Plant{Kind: profile.Input, Site: "blk.1.ffn_down", Token: " the", Magnitude: 3e-9}
	job := pinnedCPU.job(t, planted(tiny).WithType(gguf.F16), strings.Repeat("So the end is near. ", 4))
	job.Ubatch = 16
	if r := pinnedCPU.bothWays(t, job); len(r.Flushed) == 0 {
		t.Error("nothing was flushed")
	}
}

// Such a token's running sums are computed, from its column.
func TestAMassiveTokenInEveryPromptNeverStopsTheGraph(t *testing.T) {
	massive := synth.Plant{Kind: profile.Output, Site: "blk.1.ffn_down", Token: " the", Magnitude: 4e4}
	prompts := []string{"So the end.", "And the start is it.", "In the way", "On the go, or not"}
	job := vulkan.job(t, planted(massive).WithType(gguf.F16), slices.Concat(prompts, prompts)...)
	job.Parallel = 2
	r := vulkan.bothWays(t, job)
	computed := slices.DeleteFunc(r.rows[series{profile.RunningSum, massive.Site}], func(r row) bool { return r.bound })
	if r.Reduction.Graphs != 3 || len(computed) != 8 {
		t.Errorf("%d of 4 batches ran without stops, and the running sums are %+v", r.Reduction.Graphs, computed)
	}
}

func TestTheGraphIsTheDefaultOnlyForLongerRunsOnAGPU(t *testing.T) {
	for _, c := range []struct {
		target  target
		prompts int
		layers  int
		inGraph bool
	}{
		{vulkan, 4, llama.AllLayers, true}, {vulkan, 3, llama.AllLayers, false},
		{vulkan, 4, 1, false}, {pinnedCPU, 4, llama.AllLayers, false},
	} {
		job := c.target.job(t, synth.Dense(), short[:c.prompts]...)
		job.Parallel = 1
		job.GPULayers = c.layers
		if got := c.target.record(t, job).Reduction; got.Graphs > 0 != c.inGraph {
			t.Errorf("%+v is reduced as %+v", c, got)
		}
	}
}

func TestTheGraphSamplesGrowthAndTakesTwoDevices(t *testing.T) {
	job := vulkan.job(t, synth.Dense(), strings.Repeat(text, 4))
	job.Ubatch = 16
	job.TensorSplit = []float32{1, 1}
	twice := vulkan
	twice.setting = "GGML_VK_VISIBLE_DEVICES=0,0"
	r := twice.bothWays(t, job)
	onSecond := r.site(t, "output").Products["Vulkan1"]
	if len(r.site(t, "blk.0.attn").Growth) < 2 || r.Reduction.Graphs < 5 || onSecond == 0 {
		t.Errorf("reduced as %+v, with the site %+v", r.Reduction, r.site(t, "blk.0.attn"))
	}
}
