//go:build cgo

package run

import (
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/internal/synth"
)

// short are prompts of different lengths. Only the third has " the".
var short = []string{"A column is one vector.", "Hello", "Only what is largest counts in the end.", "So it is."}

var (
	theToken = synth.Dense().Tokenize("a the")[2]
	thePlace = placeAt(2, int32(slices.Index(synth.Dense().Tokenize(short[2]), theToken)))
)

func withPrompts(w Workload, texts ...string) Workload {
	w.Prompts = nil
	for _, text := range texts {
		w.Prompts = append(w.Prompts, prompt.Prompt{Text: text})
	}
	return w
}

func shortWorkload(t *testing.T, spec synth.Spec) Workload {
	t.Helper()
	return withPrompts(inF32(workload(t, spec)), short...)
}

// withEmbedding returns the dense model with the embedding of " the" changed.
func withEmbedding(edit func([]float32)) synth.Spec {
	spec := synth.Dense()
	return spec.Edited("token_embd.weight", func(w []float32) { edit(w[int(theToken)*spec.Width:][:spec.Width]) })
}

// packedAndAlone runs a comparison as it is, and with -np 1.
func packedAndAlone(t *testing.T, job Comparison, env ...string) (packed, alone *proof.Comparison) {
	t.Helper()
	packed = compared(t, job, env...)
	job.A.Parallel = 1
	alone = compared(t, job, env...)
	if packed.A.Settings.Parallel < 2 || packed.B.Settings.Parallel < 2 || alone.A.Settings.Parallel != 0 {
		t.Errorf("%d chunks shared a batch, and %d with -np 1", packed.A.Settings.Parallel, alone.A.Settings.Parallel)
	}
	return packed, alone
}

func wantSameLogits(t *testing.T, got, want measure.Logits, tolerance float64) {
	t.Helper()
	if got.Positions != want.Positions || got.Nonfinite != want.Nonfinite || got.BaseNonfinite != want.BaseNonfinite ||
		!reflect.DeepEqual(got.FirstNonfinite, want.FirstNonfinite) || !reflect.DeepEqual(got.MaxAt, want.MaxAt) {
		t.Errorf("got %+v at %v, want %+v at %v", got, got.MaxAt, want, want.MaxAt)
	}
	if want.FirstNonfinite == nil {
		wantNear(t, "the mean KL divergence", got.MeanKL, float64(want.MeanKL), tolerance)
		wantNear(t, "the perplexity", got.BasePerplexity, float64(want.BasePerplexity), tolerance)
		wantNear(t, "the ratio", got.Ratio, float64(want.Ratio), tolerance)
	}
}

func TestAPackedComparisonIsThatOfEachChunkAlone(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*Workload){
		"generation": func(w *Workload) { w.Generate = 3 },
		"chunks, in several batches": func(w *Workload) {
			w.Context = 12
			w.Ubatch = 20
			w.Generate = 3
		},
		"second halves": func(w *Workload) { w.Context = 8 },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := withEmbedding(slices.Reverse).Edited("blk.1.ffn_up.weight", slices.Reverse)
			job := comparison(shortWorkload(t, synth.Dense()), shortWorkload(t, b))
			job.MaxKL = 1e9
			change(&job.A)
			change(&job.B)
			job.SecondHalf = job.A.Generate == 0
			packed, alone := packedAndAlone(t, job, likeLarge+"=1")
			wantSameLogits(t, packed.Logits, alone.Logits, 1e-4)
			if !reflect.DeepEqual(packed.Greedy, alone.Greedy) || packed.A.Tokens != alone.A.Tokens {
				t.Errorf("got %+v in %d tokens, want %+v", packed.Greedy, packed.A.Tokens, alone.Greedy)
			}
			if packed.Trace.Node != "blk.1.ffn_up" || packed.Trace.Place != alone.Trace.Place {
				t.Errorf("got %+v, want %+v", packed.Trace, alone.Trace)
			}
			if packed.Nodes != nil {
				t.Error("a comparison within its limit was replayed by node")
			}
		})
	}
}

func TestAPackedReplayNamesThePromptAndPosition(t *testing.T) {
	t.Parallel()
	job := judgedByNodes(shortWorkload(t, synth.Dense()), shortWorkload(t, withEmbedding(slices.Reverse)))
	job.A.Generate = 3
	job.B.Generate = 3
	packed, alone := packedAndAlone(t, job)
	if n := wantJump(t, packed, "token_embd"); n.Place != thePlace {
		t.Errorf("got %+v, want it at %v", n, thePlace)
	}
	if !reflect.DeepEqual(packed.Greedy, alone.Greedy) || packed.Greedy.Tokens <= 2*3 {
		t.Errorf("got %+v, want %+v", packed.Greedy, alone.Greedy)
	}
	if packed.A.Generated.Tokens != 2 {
		t.Errorf("%d tokens were timed, want those of the last prompt after its first", packed.A.Generated.Tokens)
	}
}

// Without flash attention, the CPU multiplies another sequence's NaN in V by zero.
func TestANaNInAPackedComparisonIsItsOwnPromptsAlone(t *testing.T) {
	t.Parallel()
	job := judgedByNodes(shortWorkload(t, synth.Dense()), shortWorkload(t, withEmbedding(plantNaN)))
	packed, alone := packedAndAlone(t, job)
	wantSameLogits(t, packed.Logits, alone.Logits, 0)
	if packed.Logits.FirstNonfinite.Prompt != thePlace.Prompt || packed.Nodes.FirstJump().Place != thePlace ||
		packed.A.Tokens != alone.A.Tokens {
		t.Errorf("got %+v and %+v", packed.Logits.FirstNonfinite, packed.Nodes.FirstJump())
	}
}

// A widthLog stands for a backend whose kernel for wider batches gives NaN. Those that
// run here clamp instead. It keeps the length of each pack that counts.
type widthLog struct{ lengths []int }

func (w *widthLog) runPack(p llama.Pack) error {
	w.lengths = append(slices.Clip(w.lengths), len(p))
	return nil
}

func (w *widthLog) allFinite() bool { return slices.Max(w.lengths) < 3 }

func (w *widthLog) save() func() {
	saved := *w
	return func() { *w = saved }
}

func TestANaNThatOnlyAWiderBatchHasIsKept(t *testing.T) {
	var log widthLog
	err := runPacks(&log, []llama.Pack{make(llama.Pack, 2), make(llama.Pack, 3), make(llama.Pack, 2)})
	if err != nil || !slices.Equal(log.lengths, []int{2, 3, 1, 1}) {
		t.Errorf("packs of %v count, %v", log.lengths, err)
	}
}

func TestChunksRunAloneIfBTakesOneSequence(t *testing.T) {
	t.Parallel()
	c := compared(t, comparison(shortWorkload(t, synth.Dense()), shortWorkload(t, synth.Recurrent())))
	if c.A.Settings.Parallel != 0 || math.IsNaN(float64(c.Logits.MeanKL)) {
		t.Errorf("%d chunks shared a batch, for %+v", c.A.Settings.Parallel, c.Logits)
	}
}

func TestAPackedSimulationIsThatOfEachChunkAlone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		narrowing, flash string
		shared           bool // batches are shared to the end
	}{
		"a clamp":            {"f16+clamp", "on", true},
		"a NaN":              {"f16", "on", false},
		"no flash attention": {"f16+clamp", "off", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := simulation(t, withPrompts(workload(t, synth.Demo()), short[:3]...), c.narrowing)
			job.Flash = c.flash
			job.Sites = []string{"blk.2.*"}
			job.Generate = 1
			packed := simulated(t, job)
			job.Parallel = 1
			alone := simulated(t, job)
			wantSameLogits(t, packed.Trials[0].Logits, alone.Trials[0].Logits, 1e-2)
			if (packed.Products < alone.Products) != c.shared || packed.Run.Tokens != alone.Run.Tokens {
				t.Errorf("%d products, and %d with -np 1", packed.Products, alone.Products)
			}
			for i, want := range alone.Trials[0].Sites {
				if got := packed.Trials[0].Sites[i]; got.Checked != want.Checked || got.Failed != want.Failed {
					t.Errorf("got %+v, want %+v", got, want)
				}
			}
			worst := proof.Ranked(packed.Trials[0].Sites)[0].Worst
			if placeAt(worst.Prompt, worst.Position) != thePlace {
				t.Errorf("got %+v, want it at %v", worst, thePlace)
			}
		})
	}
}

func TestAScaleByTheTensorRunsEachChunkAlone(t *testing.T) {
	t.Parallel()
	job := simulation(t, withPrompts(workload(t, synth.Dense()), "one", "two"), "tensor")
	job.Sites = []string{"output"}
	if s := simulated(t, job); s.Run.Settings.Parallel != 0 {
		t.Errorf("%d chunks shared a batch", s.Run.Settings.Parallel)
	}
}
