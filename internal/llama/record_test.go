//go:build cgo

package llama_test

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/synth/oracle"
	"github.com/rangeprof/rangeprof/profile"
)

func tiedAndSplit() synth.Spec {
	spec := synth.Dense()
	spec.Name = "tied-and-split"
	spec.TiedHead = true
	spec.Shards = 3
	return spec
}

// knownActivations is the test that every engine must pass.
func knownActivations(t *testing.T, g target) {
	t.Helper()
	for _, spec := range []synth.Spec{synth.Dense(), synth.MoE(), synth.Ragged(), tiedAndSplit()} {
		t.Run(spec.Name, func(t *testing.T) {
			r := g.record(t, g.job(t, spec, text))
			checkInputs(t, r, spec, spec.Tokenize(text))
			if got := r.site(t, "output").Products; !maps.Equal(got, map[string]int64{g.device(): 1}) {
				t.Errorf("the head ran as %v, want once on %s", got, g.device())
			}
			if n := r.Reduction; g.vulkan != (n.Device > n.Host) || g.vulkan != (n.Checked > 0) || n.Distrusted != nil {
				t.Errorf("columns were reduced as %+v", n)
			}
		})
	}
}

func TestKnownActivations(t *testing.T) {
	for _, g := range targets {
		t.Run(g.String(), func(t *testing.T) { knownActivations(t, g) })
	}
}

func TestBatchesAndThreadsChangeNothing(t *testing.T) {
	spec := synth.MoE()
	tokens := spec.Tokenize(text)
	for _, g := range targets {
		for _, flags := range []llama.Options{
			{Ubatch: 1, Threads: 1},
			{Ubatch: spec.ExpertsUsed}, // a batch as long as another dimension
			{Batch: 7, Threads: 3},
			{Batch: 64, Ubatch: len(tokens) - 1},
		} {
			t.Run(g.String(), func(t *testing.T) {
				job := g.job(t, spec, text)
				job.Batch = flags.Batch
				job.Ubatch = flags.Ubatch
				job.Threads = flags.Threads
				checkInputs(t, g.record(t, job), spec, tokens)
			})
		}
	}
}

func TestDeviceAndHostGiveTheSameBits(t *testing.T) {
	for _, spec := range []synth.Spec{synth.MoE(), synth.Ragged()} {
		job := vulkan.job(t, spec, text)
		job.Flash = "off" // for permuted activations
		device := vulkan.record(t, job)
		job.Reduce = llama.ReduceOnHost
		host := vulkan.record(t, job)
		if device.Reduction.Device == 0 || host.Reduction.Device != 0 {
			t.Fatalf("reduced as %+v and as %+v", device.Reduction, host.Reduction)
		}
		sameMax := func(a, b row) bool { return a.maxAbs == b.maxAbs }
		for key, want := range host.rows {
			if key.kind == profile.Input && !slices.EqualFunc(device.rows[key], want, sameMax) {
				t.Errorf("%s of %s differs", key, spec.Name)
			}
		}
	}
}

func TestPartlyOffloadedModelKeepsItsSites(t *testing.T) {
	spec := synth.MoE()
	for _, layers := range []int{0, 2} {
		job := vulkan.job(t, spec, text)
		job.GPULayers = layers
		r := vulkan.record(t, job)
		checkInputs(t, r, spec, spec.Tokenize(text))
		if got := r.site(t, "blk.0.attn_v").Shares; got != "blk.0.attn_q" {
			t.Errorf("-ngl %d: attn_v shares with %q", layers, got)
		}
	}
}

func TestSitesSayWhatTheyAre(t *testing.T) {
	spec := synth.MoE()
	r := pinnedCPU.record(t, pinnedCPU.job(t, spec, text))
	n := len(spec.Tokenize(text))
	got := r.site(t, "blk.1.ffn_up_exps")
	got.Columns, got.Weights, got.Extremes = nil, nil, nil
	want := profile.Site{
		Name: "blk.1.ffn_up_exps", Role: "ffn_up_exps", Layer: 1, Op: "MUL_MAT_ID", WeightType: "f32",
		Shape: []int64{int64(spec.Width), int64(spec.FeedForward), int64(spec.Experts)}, Experts: spec.Experts,
		Products: map[string]int64{"CPU": 1}, Widths: [2]int{n, n}, Shares: "blk.1.ffn_gate_exps", SourceType: "f32",
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestAttentionWithoutFlashHasAColumnForEachHead(t *testing.T) {
	spec := synth.Dense()
	tokens := spec.Tokenize(text)
	pass := forward(t, spec, tokens)
	for _, g := range targets {
		job := g.job(t, spec, text)
		job.Flash = "off"
		job.Ubatch = spec.Heads // so that length cannot tell tokens from heads
		r := g.record(t, job)
		queries := r.inputs("blk.1.kq")
		if want := len(tokens) * spec.Heads; len(queries) != want || len(r.inputs("blk.1.kqv")) != want {
			t.Fatalf("%s: %d and %d columns, want %d", g, len(queries), len(r.inputs("blk.1.kqv")), want)
		}
		for _, got := range queries {
			want := oracle.MaxAbs(pass.Attention[1][got.position].Query[got.head])
			if !within(got.maxAbs, want, tolerance) {
				t.Fatalf("%s: got %+v, want %g", g, got, want)
			}
		}
	}
}

func TestLongPromptIsCutIntoChunksThatStartFromAnEmptyCache(t *testing.T) {
	const context = 16
	spec := synth.Dense()
	job := pinnedCPU.job(t, spec, "short", text)
	job.Context = context
	job.Ubatch = 5
	r := pinnedCPU.record(t, job)
	tokens := spec.Tokenize(text)
	got := slices.DeleteFunc(r.inputs("output"), func(r row) bool { return r.prompt != 1 })
	if len(got) != len(tokens) || r.Prompts[1].Tokens != len(tokens) {
		t.Fatalf("%d columns for %d tokens", len(got), len(tokens))
	}
	// Each later chunk is run behind a BOS, which is not recorded.
	for chunk, at := 0, 0; at < len(tokens); chunk++ {
		lead := tokens[:min(chunk, 1)]
		piece := tokens[at:min(len(tokens), at+context-len(lead))]
		for i, want := range forward(t, spec, slices.Concat(lead, piece)).Products["output"][len(lead):] {
			g := got[at+i]
			samePlace := int(g.position) == at+i && int(g.chunk) == chunk && g.token == piece[i]
			if !samePlace || !within(g.maxAbs, oracle.MaxAbs(want.Input), tolerance) {
				t.Fatalf("position %d: got %+v, want chunk %d and %g", at+i, g, chunk, oracle.MaxAbs(want.Input))
			}
		}
		at += len(piece)
	}
}

func TestGenerationIsGreedy(t *testing.T) {
	const generate = 6
	spec := synth.Dense()
	for _, g := range targets {
		job := g.job(t, spec, text)
		job.Generate = generate
		r := g.record(t, job)
		tokens := spec.Tokenize(text)
		for range generate {
			head := forward(t, spec, tokens).Products["output"]
			logits := head[len(head)-1].Output
			tokens = append(tokens, int32(slices.Index(logits, slices.Max(logits))))
		}
		checkInputs(t, r, spec, tokens)
		for i, got := range r.inputs("output") {
			if (got.phase == profile.PhaseGenerated) != (i >= len(tokens)-generate) {
				t.Errorf("%s: position %d is in phase %s", g, i, got.phase)
			}
		}
	}
}

func TestMessagesGoThroughTheChatTemplate(t *testing.T) {
	spec := synth.Dense()
	job := pinnedCPU.job(t, spec)
	messages := []prompt.Message{{Role: "system", Content: "Be brief."}, {Role: "user", Content: "Why?"}}
	job.Prompts = []prompt.Prompt{{Messages: messages}}
	rendered := "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n"
	checkInputs(t, pinnedCPU.record(t, job), spec, spec.Tokenize(rendered))
}

func TestOnlyPeakTokensAreKept(t *testing.T) {
	job := pinnedCPU.job(t, synth.Demo(), synth.DemoPrompt)
	job.KeepTokens = false
	r := pinnedCPU.record(t, job)
	peak := slices.MaxFunc(r.inputs("blk.2.ffn_down"), func(a, b row) int { return int(a.maxAbs - b.maxAbs) })
	if !within(peak.maxAbs, 9.1e4, tolerance) || peak.token != profile.None {
		t.Errorf("the peak is %+v", peak)
	}
	hasPeak := slices.Contains(r.Excerpts, profile.Excerpt{Position: peak.position, Text: " the"})
	if !hasPeak || len(r.Excerpts) > len(strings.Fields(synth.DemoPrompt))/2 {
		t.Errorf("the excerpts are %v", r.Excerpts)
	}
	job.NoText = true
	if r := pinnedCPU.record(t, job); r.Excerpts != nil {
		t.Errorf("without text, the excerpts are %v", r.Excerpts)
	}
}
