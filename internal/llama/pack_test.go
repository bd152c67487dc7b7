//go:build cgo

package llama_test

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
)

// short are prompts of different lengths. Only the third has " the".
var short = []string{"A column is one vector.", "Hello", "Only what is largest counts in the end.", "So it is."}

// sameRows returns the first way in which two profiles' rows differ by more than a tolerance. Inputs that
// are as wide as the cache have the same largest value, though not the same sums.
func sameRows(got, want result, tolerance float64) error {
	if len(got.rows) != len(want.rows) || got.Tokens != want.Tokens || got.TokensPlanned != want.TokensPlanned {
		return fmt.Errorf("%d series and %d of %d tokens, want %d and %d of %d", len(got.rows), got.Tokens,
			got.TokensPlanned, len(want.rows), want.Tokens, want.TokensPlanned)
	}
	for key, rows := range want.rows {
		if len(got.rows[key]) != len(rows) {
			return fmt.Errorf("%v has %d rows, want %d", key, len(got.rows[key]), len(rows))
		}
		isWeighted := func(s profile.Site) bool { return s.Name == key.site && s.HasWeight() }
		hasWeight := slices.ContainsFunc(want.Sites, isWeighted)
		byCell := !hasWeight && (key.kind == profile.BlockSum || key.kind == profile.RunningSum)
		for i, w := range rows {
			g := got.rows[key][i]
			sameSize := byCell || within(g.maxAbs, float64(w.maxAbs), tolerance)
			if tolerance > 0 { // rounding may make another head or expert the largest
				g.maxAbs, g.rms = w.maxAbs, w.rms
				if key.kind != profile.Input {
					g.head, g.expert = w.head, w.expert
				}
			}
			if !sameSize || g != w {
				return fmt.Errorf("%v has %+v, want %+v", key, got.rows[key][i], w)
			}
		}
	}
	return nil
}

// packedAndAlone records a job as it is, and with -np 1.
func (g target) packedAndAlone(t *testing.T, job llama.Job) (packed, alone result) {
	t.Helper()
	packed = g.record(t, job)
	job.Parallel = 1
	return packed, g.record(t, job)
}

func widest(r result) (tokens int) {
	for _, s := range r.Sites {
		tokens = max(tokens, s.Widths[1])
	}
	return tokens
}

func TestPackedPromptsGetTheRowsThatTheyHaveAlone(t *testing.T) {
	for name, c := range map[string]struct {
		target target
		spec   synth.Spec
		change func(*llama.Job)
	}{
		"generation":            {pinnedCPU, synth.Demo(), func(j *llama.Job) { j.Generate = 3 }},
		"experts, on a device":  {vulkan, synth.MoE(), func(*llama.Job) {}},
		"no flash attention":    {pinnedCPU, synth.Dense(), func(j *llama.Job) { j.Flash = "off" }},
		"an encoder that pools": {pinnedCPU, synth.Encoder(), func(*llama.Job) {}},
		"chunks, with a BOS before each, in several batches": {pinnedCPU, synth.Dense(), func(j *llama.Job) {
			j.Context, j.Ubatch, j.Generate = 8, 20, 2
		}},
	} {
		t.Run(name, func(t *testing.T) {
			job := c.target.job(t, c.spec, short...)
			c.change(&job)
			packed, alone := c.target.packedAndAlone(t, job)
			if err := sameRows(packed, alone, tolerance); err != nil {
				t.Error(err)
			}
			if widest(packed) <= widest(alone) || packed.Settings.Parallel < 2 || alone.Settings.Parallel != 0 {
				t.Errorf("the widest batch has %d tokens, and %d with -np 1", widest(packed), widest(alone))
			}
			if packed.ChunksDone != alone.ChunksDone || len(packed.Shortfalls(profile.Input)) > 0 {
				t.Errorf("%d of %d chunks: %v", packed.ChunksDone, alone.ChunksDone, packed.Shortfalls(profile.Input))
			}
		})
	}
}

// only returns the rows of one prompt.
func (r result) only(prompt int32, tokens int) result {
	part := result{r.Run, map[series][]row{}}
	part.Tokens = int64(tokens)
	part.TokensPlanned = int64(tokens)
	for key, rows := range r.rows {
		part.rows[key] = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.prompt != prompt })
	}
	return part
}

func TestPackedPromptsAgreeWithTheOracle(t *testing.T) {
	spec := planted(largeInput)
	r := pinnedCPU.record(t, pinnedCPU.job(t, spec, short...))
	for i, text := range short {
		tokens := spec.Tokenize(text)
		checkInputs(t, r.only(int32(i), len(tokens)), spec, tokens)
		checkKinds(t, r.only(int32(i), len(tokens)), spec, tokens, tolerance)
	}
	if sameRows(r.only(0, 1), r.only(3, 1), tolerance) == nil {
		t.Error("two prompts have the same rows")
	}
}

func TestAFaultInAPackedBatchIsItsOwnPromptsAlone(t *testing.T) {
	for _, repair := range []bool{true, false} {
		job := vulkan.job(t, planted(largeInput).WithType(gguf.F16), short...)
		job.NoRepair = !repair
		job.Generate = 2
		packed, alone := vulkan.packedAndAlone(t, job)
		if f := firstFault(t, packed); f.Prompt != 2 || f.Position != firstFault(t, alone).Position ||
			f.Site != largeInput.Site || len(packed.Faults) != len(alone.Faults) {
			t.Errorf("the faults are %+v, and %+v with -np 1", packed.Faults, alone.Faults)
		}
		if err := sameRows(packed, alone, 5*tolerance); err != nil { // after f16 accumulators
			t.Errorf("repair %v: %v", repair, err)
		}
	}
}

// Without flash attention, the CPU multiplies another sequence's NaN in V by zero.
func TestANaNThatIsGeneratedInAPackedBatchSpoilsNoOtherPrompt(t *testing.T) {
	spec := synth.Dense()
	job := pinnedCPU.job(t, spec, short...)
	job.Generate = 4
	job.Flash = "off"
	job.Parallel = 1
	healthy := pinnedCPU.record(t, job).inputs("output")
	occursOnce := func(r row) bool {
		same := func(other row) bool { return other.token == r.token }
		late := int(r.position) > len(spec.Tokenize(short[r.prompt]))
		return late && len(slices.DeleteFunc(slices.Clone(healthy), same)) == len(healthy)-1
	}
	broken := healthy[slices.IndexFunc(healthy, occursOnce)]

	job.Model = pinnedCPU.job(t, spec.WithValue("token_embd.weight", int(broken.token)*spec.Width, math.NaN())).Model
	job.Parallel = 0
	packed, alone := pinnedCPU.packedAndAlone(t, job)
	if err := sameRows(packed, alone, tolerance); err != nil {
		t.Error(err)
	}
	f := firstFault(t, packed)
	if f.Prompt != broken.prompt || f.Position != broken.position || !reflect.DeepEqual(packed.Faults, alone.Faults) {
		t.Errorf("the faults are %+v, want one at %+v", packed.Faults, broken)
	}
	for _, r := range packed.inputs("output") {
		if r.nonfinite > 0 && r.prompt != broken.prompt {
			t.Errorf("another prompt has NaN: %+v", r)
		}
	}
}

func TestModelsThatCannotBePackedRunEachPromptAlone(t *testing.T) {
	for _, spec := range []synth.Spec{synth.Hybrid(), synth.EncoderDecoder(), synth.Convolutional()} {
		job := pinnedCPU.job(t, spec, short[:2]...)
		job.Generate = 0
		packed, alone := pinnedCPU.packedAndAlone(t, job)
		if err := sameRows(packed, alone, 0); err != nil || widest(packed) != widest(alone) {
			t.Errorf("%s: batches of %d tokens: %v", spec.Name, widest(packed), err)
		}
	}
}

func TestAnEncodersPackedBatchKeepsWithinUbatch(t *testing.T) {
	job := pinnedCPU.job(t, synth.Encoder(), "Hello", "Hello", "Hello", "Hello")
	each := len(synth.Encoder().Tokenize("Hello"))
	job.Ubatch = 2 * each
	if got := widest(pinnedCPU.record(t, job)); got != 2*each {
		t.Errorf("the widest batch has %d tokens, want %d", got, 2*each)
	}
}

// mergedShards records a job as so many shards, and merges them.
func (g target) mergedShards(t *testing.T, job llama.Job, shards int) result {
	t.Helper()
	var paths []string
	for i := range shards {
		job.Shard = &profile.Shard{Index: i + 1, Of: shards}
		w := create(t)
		if err := llama.Record(t.Context(), job, profile.Run{}, w, g.options(t), nil); err != nil {
			t.Fatal(err)
		}
		paths = append(paths, w.Path())
	}
	m, err := profile.NewMerger(paths)
	if err != nil {
		t.Fatal(err)
	}
	w := create(t)
	if err := m.Write(t.Context(), w); err != nil {
		t.Fatal(err)
	}
	return read(t, w.Path())
}

func TestShardsTakeWholePackedBatches(t *testing.T) {
	tiny := synth.Plant{Kind: profile.Input, Site: "blk.1.ffn_down", Token: " the", Magnitude: 3e-9}
	for _, plant := range []synth.Plant{largeInput, tiny} {
		job := pinnedCPU.job(t, planted(plant).WithType(gguf.F16), short...)
		job.Parallel = 3
		job.Generate = 2
		job.Ubatch = 31 // BLAS, which keeps f32, takes 32 columns or more
		whole := pinnedCPU.record(t, job)
		if len(whole.Faults)+len(whole.Flushed) == 0 {
			t.Fatalf("%+v did nothing", plant)
		}
		for _, shards := range []int{2, 4} { // four are more than there are packs
			merged := pinnedCPU.mergedShards(t, job, shards)
			if err := sameRows(merged, whole, 0); err != nil {
				t.Errorf("%d shards: %v", shards, err)
			}
			if !reflect.DeepEqual(merged.Faults, whole.Faults) || !reflect.DeepEqual(merged.Flushed, whole.Flushed) {
				t.Errorf("%d shards have the faults %+v and flushes %v, want %+v and %v",
					shards, merged.Faults, merged.Flushed, whole.Faults, whole.Flushed)
			}
		}
	}
}

func TestAShardIsNotBlamedForTheNaNOfAnotherInItsBatch(t *testing.T) {
	dense := synth.Dense()
	theRow := int(dense.Tokenize(text)[positionOf(dense)]) * dense.Width
	job := pinnedCPU.job(t, dense.WithValue("token_embd.weight", theRow, math.NaN()), short...)
	whole := pinnedCPU.record(t, job)
	merged := pinnedCPU.mergedShards(t, job, len(short))
	if !reflect.DeepEqual(merged.Faults, whole.Faults) || firstFault(t, whole).Prompt != 2 {
		t.Errorf("the shards have the faults %+v, want %+v", merged.Faults, whole.Faults)
	}
}
