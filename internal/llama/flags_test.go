//go:build cgo

package llama_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
)

const shortText = "A column is one token's vector."

// quickJob is a job on one thread that records only inputs.
func (g target) quickJob(t *testing.T, spec synth.Spec) llama.Job {
	t.Helper()
	job := g.job(t, spec, shortText)
	job.Threads = 1
	job.Kinds = nil
	return job
}

func (g target) mustRefuse(t *testing.T, job llama.Job, cause string) {
	t.Helper()
	mustFail(t, llama.Record(t.Context(), job, profile.Run{}, create(t), g.options(t), nil), cause)
}

// The oracle knows only the model as it was written. So each option is first shown to
// depart from that, and then undone by another.
func TestOptionsThatUndoEachOtherAgreeWithTheOracle(t *testing.T) {
	spec := synth.Adapted()
	tokens := spec.Tokenize(shortText)
	want := forward(t, spec, tokens).Products["output"]
	adapter := filepath.Join(t.TempDir(), "adapter.gguf")
	if err := spec.WriteAdapter(adapter); err != nil {
		t.Fatal(err)
	}
	for _, g := range []target{oldCPU, pinnedCPU} {
		job := g.quickJob(t, spec)
		job.Adapters = []string{adapter, adapter}
		job.Scales = []float32{0.25, 0.75}
		job.NoMmap = true
		job.Keys = []ggml.KeyOverride{{Key: "llama.rope.freq_base", Value: 50.0}}
		if compareInputs(g.record(t, job).inputs("output"), want, tokens) == nil {
			t.Errorf("%s: --override-kv changes nothing", g)
		}
		job.RoPE = ggml.RoPE{Scaling: "none", Values: map[string]float32{
			"rope-freq-base": synth.RopeBase, "rope-freq-scale": 0.5,
			"yarn-beta-fast": 9, "yarn-beta-slow": 2, "yarn-orig-ctx": 77,
		}}
		if err := compareInputs(g.record(t, job).inputs("output"), want, tokens); err != nil {
			t.Errorf("%s: %v", g, err)
		}
	}
}

func TestAnOptionThatChangesNothingIsRefused(t *testing.T) {
	base := pinnedCPU.quickJob(t, synth.Dense())
	patchEngine(t, &base, withContextParams("p.yarn_beta_slow = 1; p.rope_scaling_type = 1")+`
		struct llama_model *llama_model_load_from_file(const char *path, struct llama_model_params p) {
			p.use_mmap = true; return REAL(llama_model_load_from_file)(path, p); }`)
	for cause, change := range map[string]func(*llama.Job){
		"takes no override of this key": func(j *llama.Job) { j.Keys = []ggml.KeyOverride{{Key: "typo", Value: true}} },
		"only as float": func(j *llama.Job) {
			j.Keys = []ggml.KeyOverride{{Key: "llama.rope.freq_base", Value: int64(5)}}
		},
		"-ot exps: the pattern matches no tensor": func(j *llama.Job) {
			j.Placements = []llama.Placement{onDevice("ffn_up", "CPU"), onDevice("exps", "CPU")}
		},
		"no such buffer type":     func(j *llama.Job) { j.Placements = []llama.Placement{onDevice("ffn", "CUDA0")} },
		"did not take --no-mmap":  func(j *llama.Job) { j.NoMmap = true },
		"--yarn-beta-slow 3: the": func(j *llama.Job) { j.RoPE.Values = map[string]float32{"yarn-beta-slow": 3} },
		"--rope-scaling yarn":     func(j *llama.Job) { j.RoPE.Scaling = "yarn" },
	} {
		t.Run(cause, func(t *testing.T) {
			job := base
			change(&job)
			pinnedCPU.mustRefuse(t, job, cause)
		})
	}
}

func onDevice(pattern, buffer string) llama.Placement {
	return llama.Placement{TensorOverride: ggml.TensorOverride{Pattern: pattern, Buffer: buffer}}
}

func sitesOnCPU(r result) (names []string) {
	for _, s := range r.Sites {
		if s.HasWeight() && s.IsMatmul() && s.Products["CPU"] > 0 {
			names = append(names, s.Name)
		}
	}
	slices.Sort(names)
	return names
}

func TestTheFirstPlacementThatMatchesCounts(t *testing.T) {
	spec := synth.MoE()
	job := vulkan.quickJob(t, spec)
	job.SplitMode = "none"
	job.NoOpOffload = true
	job.CacheOnHost = true
	job.Placements = []llama.Placement{onDevice("ffn_(up|gate)_exps", "Vulkan0"), llama.FirstExpertsOnCPU(1)}
	got := vulkan.record(t, job)
	if sites := sitesOnCPU(got); !slices.Equal(sites, []string{"blk.0.ffn_down_exps"}) {
		t.Errorf("%v ran on the CPU", sites)
	}
	checkInputs(t, got, spec, spec.Tokenize(shortText))
}

func TestAModelIsFittedToTheGPUWithItsCache(t *testing.T) {
	spec := synth.MoE()
	spec.Layers = 4
	weights, err := spec.Weights()
	if err != nil {
		t.Fatal(err)
	}
	var all, experts int
	for name, w := range weights {
		if name != "token_embd.weight" {
			all += len(w.Data)
		}
		if strings.HasPrefix(name, "blk.0.") && strings.Contains(name, "_exps") {
			experts += len(w.Data)
		}
	}
	// The cache has K and V in f16. Up to the default context, there is room for all but one layer's experts.
	cachePerToken := spec.Layers * spec.KVHeads * spec.HeadSize * 2 * 2
	free := all + llama.DefaultContext*cachePerToken - experts
	job := vulkan.quickJob(t, spec)
	job.NoOpOffload = true
	job.Fit = &llama.Fit{Margins: []int{0}, Free: map[string]uint64{"Vulkan0": uint64(free)}}
	// A chunk that is longer by this much needs the room of another layer's. The run ends long before.
	job.Generate = llama.DefaultContext + experts/2/cachePerToken
	job.Context = 2 * llama.DefaultContext
	job.Keys = []ggml.KeyOverride{{Key: "tokenizer.ggml.eos_token_id", Value: firstGenerated(t, spec)}}
	got := vulkan.record(t, job)
	sites := sitesOnCPU(got)
	if got.Settings.Fitted != "-ncmoe 2" || len(sites) != 6 || sites[5] != "blk.1.ffn_up_exps" {
		t.Errorf("it chose %q, and %v ran on the CPU", got.Settings.Fitted, sites)
	}
}

// firstGenerated returns the token that the oracle finds likeliest after shortText.
func firstGenerated(t *testing.T, spec synth.Spec) int64 {
	t.Helper()
	head := forward(t, spec, spec.Tokenize(shortText)).Products["output"]
	logits := head[len(head)-1].Output
	return int64(slices.Index(logits, slices.Max(logits)))
}

func TestGenerationFillsAnOverriddenContext(t *testing.T) {
	const trained = 40
	job := pinnedCPU.quickJob(t, synth.Dense())
	job.Context = llama.TrainedContext
	job.Generate = llama.UntilEnd
	job.Keys = []ggml.KeyOverride{{Key: "llama.context_length", Value: int64(trained)}}
	if got := pinnedCPU.record(t, job); got.Tokens != trained || got.Settings.Context != trained {
		t.Errorf("%d tokens ran in a context of %d", got.Tokens, got.Settings.Context)
	}
}
