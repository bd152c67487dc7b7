//go:build cgo

// Package verdicts runs the command on models that break in ways that leave no NaN
// behind, and on the same models unbroken, and checks its verdict.
package verdicts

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
	"github.com/rangeprof/rangeprof/profile/gate"
)

const text = "A column is one token's vector, and the largest magnitude in it is all that a window cares about."

// A shell runs rangeprof in a folder of its own.
type shell struct {
	*testing.T
	binary, dir string
	env         []string
}

func (s shell) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// want runs rangeprof, and checks its exit status and the phrases that it must print.
func (s shell) want(status int, args []string, phrases ...string) (stdout []byte) {
	s.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(s.Context(), s.binary, args...)
	cmd.Dir = s.dir
	cmd.Stderr = &stderr
	cmd.Env = append(os.Environ(), s.env...)
	stdout, _ = cmd.Output() // the status says more
	printed := strings.Join(strings.Fields(string(stdout)+" "+stderr.String()), " ")
	missing := slices.DeleteFunc(phrases, func(phrase string) bool { return strings.Contains(printed, phrase) })
	got := cmd.ProcessState.ExitCode()
	if got != status || len(missing) > 0 {
		s.Fatalf("%v: exit %d, want %d; it lacks %q:\n%s%s", args, got, status, missing, stdout, &stderr)
	}
	return stdout
}

func (s shell) save(spec synth.Spec, name string) string {
	s.Helper()
	s.check(spec.Write(filepath.Join(s.dir, name)))
	return name
}

// onCPU returns the arguments that profile a model on the CPU, as p.arrow.
func onCPU(model string, flags ...string) []string {
	return slices.Concat([]string{model, "-p", text, "--device", "none", "-o", "p.arrow"}, flags)
}

func words(command string) []string { return strings.Fields(command) }

func TestVerdicts(t *testing.T) {
	binary := testenv.Binary(t)
	engine := testenv.Engine(t, testenv.Pinned)
	for name, test := range map[string]func(shell){
		"healthy models pass every gate":          healthyModelsPass,
		"K and V have a lower edge":               cacheHasALowerEdge,
		"one flushed head is seen":                flushedHeadIsSeen,
		"the sum over V is gated at its peak":     valuePeakIsGated,
		"a running sum is gated":                  runningSumIsGated,
		"a prescale must fit the block sums":      prescaleFitsBlockSums,
		"a prescale must fit the results":         prescaleFitsResults,
		"weights are gated":                       weightsAreGated,
		"NaN in any weight fails":                 nonfiniteWeightsFail,
		"an incomplete download cannot be judged": zerosCannotPass,
		"two models do not mix":                   modelsDoNotMix,
		"a long prompt shows its overflow":        longPromptRunsWhole,
		"a clamp in a part of a split K is seen":  splitKIsSeen,
		"a run is judged by its own cache":        ownCacheIsJudged,
		"a cache needs queries and a head size":   cacheNeedsItsFacts,
		"each float cache has its range":          floatCachesHaveTheirRanges,
		"the limits of a cache match its logits":  cacheLimitsMatchLogits,
		"several outliers in V cost a cache too":  severalOutliersAreSeen,
		"a rotated cache hides the sum over V":    aRotatedSumProvesNoOther,
		"a small constant costs a cache little":   aSmallConstantIsHarmless,
		"f8 is a window for inputs":               f8IsAWindow,
	} {
		t.Run(name, func(t *testing.T) {
			test(shell{T: t, binary: binary, dir: t.TempDir(), env: []string{"RANGEPROF_LLAMA=" + engine.Dir}})
		})
	}
}

func healthyModelsPass(s shell) {
	for _, spec := range []synth.Spec{
		synth.Dense(), synth.MoE().WithType(gguf.Q4_K), synth.Hybrid(), synth.Encoder(), synth.Convolutional(),
		synth.Dense().WithType(gguf.F16).Scaled("blk.1.ffn_down.weight", 1e-5), // f16 loses nothing of itself
	} {
		s.want(0, onCPU(s.save(spec, "m.gguf"), "--gate", "all"), "PASS")
		s.want(0, words("check p.arrow"), "PASS")
		s.want(0, words("prescale p.arrow"), "No prescale is needed")
		for _, backend := range gate.BackendFlags() {
			s.want(0, words("check p.arrow --backend "+backend), "PASS")
		}
	}
}

func cacheHasALowerEdge(s shell) {
	for kind, weight := range map[string]string{"key": "blk.1.attn_k.weight", "value": "blk.1.attn_v.weight"} {
		model := s.save(synth.Dense().Scaled(weight, 1e-9), "m.gguf")
		s.want(1, onCPU(model, "--gate", "all"), kind+" columns below: blk.1.attn,", "Too small for the engine's f16")
		s.want(1, words("check p.arrow --backend cpu"), kind+" columns below")
		s.want(0, words("check p.arrow --window 1e-15,65504"), "below the limit but not gated: "+kind)
	}
}

func flushedHeadIsSeen(s shell) {
	// The last KV head's values are tiny, and attn_output makes up for it.
	spec := synth.Dense()
	lastHead := (spec.KVHeads - 1) * spec.HeadSize
	lastGroup := lastHead * spec.Heads / spec.KVHeads
	healthy := spec.Edited("blk.1.attn_output.weight", func(values []float32) {
		for row := range slices.Chunk(values, spec.Heads*spec.HeadSize) {
			scale(row[lastGroup:], 300)
		}
	})
	flushed := healthy.Edited("blk.1.attn_v.weight", func(values []float32) {
		scale(values[lastHead*spec.Width:], 1e-9)
	})
	flushed = flushed.Edited("blk.1.attn_output.weight", func(values []float32) {
		for row := range slices.Chunk(values, spec.Heads*spec.HeadSize) {
			scale(row[lastGroup:], 1e9)
		}
	})
	want := s.largest(0, onCPU(s.save(healthy, "healthy.gguf")), "output")
	got := s.largest(1, onCPU(s.save(flushed, "m.gguf"), "--gate", "value"), "output")
	if !(math.Abs(got/want-1) < 0.01) {
		s.Errorf("the largest result is %v, want %v", got, want)
	}
	s.want(1, words("check p.arrow --backend cpu"), "value columns below")
	s.want(0, words("diff p.arrow p.arrow"), "0 of")
}

func scale(values []float32, factor float32) {
	for i := range values {
		values[i] *= factor
	}
}

// largest runs rangeprof, and returns the largest figure of a kind in its report.
func (s shell) largest(status int, args []string, kind string, phrases ...string) (largest float64) {
	s.Helper()
	var report struct {
		Rows []struct {
			Kind string
			Max  float64
		}
	}
	args = slices.Concat(args, words("--format json --show all"))
	s.check(json.Unmarshal(s.want(status, args, phrases...), &report))
	for _, row := range report.Rows {
		if row.Kind == kind {
			largest = max(largest, row.Max)
		}
	}
	return largest
}

// Only " to" has a value, and no token attends to it. But " the" attends to itself,
// so until it comes to its own cell, all before it weigh the same.
func valuePeakIsGated(s shell) {
	const value = 3000
	spec := synth.Dense()
	spec.Layers = 1
	const other, to, the = 0, 1, 2 // their channels
	spec = spec.Edited("token_embd.weight", func(values []float32) {
		clear(values)
		for token := range spec.Vocabulary {
			channel := map[int32]int{spec.Tokenize(" to")[1]: to, spec.Tokenize(" the")[1]: the}[int32(token)]
			values[token*spec.Width+channel] = 1
		}
	})
	set := func(tensor string, value float32, rowByChannel map[int]int) {
		spec = spec.Edited("blk.0."+tensor+".weight", func(values []float32) {
			clear(values)
			for channel, row := range rowByChannel {
				values[row*spec.Width+channel] = value
			}
		})
	}
	first, self := spec.HeadSize/2-1, spec.HeadSize/2-2 // RoPE hardly rotates these
	set("attn_q", 1, map[int]int{other: first, to: first, the: self})
	set("attn_k", 1, map[int]int{other: first, the: self})
	set("attn_v", value/float32(math.Sqrt(float64(spec.Width))), map[int]int{to: 0})
	for norm, weight := range map[string]float32{"attn_norm": 1, "attn_q_norm": 4, "attn_k_norm": 4} {
		spec = spec.Edited("blk.0."+norm+".weight", func(values []float32) {
			copy(values, slices.Repeat([]float32{weight}, len(values)))
		})
	}
	model := s.save(spec, "m.gguf")
	lavapipe := s
	lavapipe.env = slices.Concat(s.env, testenv.Lavapipe(s))
	run := func(repeats int, flags string) []string {
		return append(words(model+" --gate value_sum "+flags), "-p", strings.Repeat(" to", repeats)+" the")
	}
	s.want(0, run(21, "--device none"), "PASS")
	for repeats, got := range map[float64]float64{
		70:  s.largest(1, run(70, "--device none"), "value_sum"),
		71:  s.largest(1, run(71, "--device none -ub 8"), "value_sum", `"cause": "overflow"`),
		300: lavapipe.largest(1, run(300, ""), "value_sum"),
	} {
		if !(math.Abs(got/(repeats*value)-1) < 0.01) {
			s.Errorf("the sum over %v values of %d peaks at %v", repeats, value, got)
		}
	}
}

func runningSumIsGated(s shell) {
	model := s.save(synth.Dense().WithType(gguf.F16).WithRunningSum(1, " the", 2.6e5), "m.gguf")
	s.want(1, onCPU(model, "--backend", "vulkan"), "1 running-sum column above: blk.1.ffn_down",
		"Vulkan the running sum exceeds")
	s.want(0, words("check p.arrow --backend cpu"))
	s.want(1, words("check p.arrow --prescale 2^-1"), "1 running-sum column above")
	s.want(0, words("check p.arrow --prescale 2^-2"))
	// What a policy allows an accumulator's result, it allows on the way there.
	policy := "format = 1\nkinds = ['all']\n[[override]]\nkind = 'output'\nrole = 'ffn_down'\nprescale = '2^-3'\n"
	s.check(os.WriteFile(filepath.Join(s.dir, "p.toml"), []byte(policy), 0o666))
	s.want(0, words("check p.arrow --policy p.toml"))
}

func weightsAreGated(s shell) {
	large := s.save(synth.Dense().WithType(gguf.Q8_0).WithHeavyWeight(1, 2e5), "large.gguf")
	s.want(1, onCPU(large, "--backend", "vulkan"), "1 weight row above: blk.1.ffn_up", "Vulkan the weight exceeds")
	s.want(1, words("check p.arrow"), "1 weight row above")
	s.want(1, words("prescale p.arrow --write-policy p.toml"), "No prescale cures this", "no policy was written")
	s.want(1, words("check p.arrow --gate all --format junit"), `name="weight"`, "<failure")
	s.want(0, words("check p.arrow --backend cpu"))

	tiny := s.save(synth.Dense().Scaled("blk.2.ffn_down.weight", 1e-7), "tiny.gguf")
	s.want(1, onCPU(tiny, "--backend", "vulkan"), "128 weight rows below: blk.2.ffn_down")
	s.want(0, words("check p.arrow --backend cpu"))
}

func nonfiniteWeightsFail(s shell) {
	spec := synth.Dense()
	unread := s.save(spec.WithValue("token_embd.weight", (spec.Vocabulary-1)*spec.Width, math.NaN()), "nan.gguf")
	s.want(1, onCPU(unread), "The model's file has NaN in token_embd.weight")
	for _, command := range []string{
		"check p.arrow --allow-repaired", "prescale p.arrow", "diff p.arrow p.arrow --max-ratio 2",
		"check p.arrow --format md", "check p.arrow --format json", "check p.arrow --format html",
	} {
		s.want(1, words(command), "token_embd.weight")
	}
	converted := s.save(spec.WithType(gguf.F16).WithHeavyWeight(1, 2e5), "inf.gguf")
	s.want(1, onCPU(converted), "has inf in blk.1.ffn_up.weight", "convert the original to BF16 or F32")
}

func zerosCannotPass(s shell) {
	path := filepath.Join(s.dir, s.save(synth.Dense(), "cut.gguf"))
	content, err := os.ReadFile(path)
	s.check(err)
	clear(content[len(content)/2:])
	s.check(os.WriteFile(path, content, 0o666))
	s.want(2, onCPU("cut.gguf"), "cut short", "download it again")
	s.want(2, words("verify cut.gguf -p a"), "cut short")

	zeroHead := s.save(synth.Dense().Scaled("output.weight", 0), "head.gguf")
	s.want(0, onCPU(zeroHead, "--gate", "all"), "All zeros: output.weight")
	blank := s.save(synth.Dense().Scaled("token_embd.weight", 0), "blank.gguf")
	s.want(2, onCPU(blank, "--prescale", "1"), "every input column is zero")
}

func modelsDoNotMix(s shell) {
	base := synth.Adapted()
	other := base.WithValue("blk.1.ffn_up.weight", 5000, 3).WithValue("blk.1.ffn_up.weight.lora_a", 300, 3)
	for name, spec := range map[string]synth.Spec{"a": base, "b": other} {
		s.check(os.Mkdir(filepath.Join(s.dir, name), 0o777))
		s.save(spec, name+"/m.gguf")
		s.check(spec.WriteAdapter(filepath.Join(s.dir, name, "lora.gguf")))
	}
	run := func(flags string) { s.want(0, words("-p one -p two --device none "+flags)) }
	run("a/m.gguf --lora a/lora.gguf --shard 1/2 -o first.arrow")
	for flags, refusal := range map[string]string{
		"b/m.gguf --lora a/lora.gguf": "another model",
		"a/m.gguf --lora b/lora.gguf": "another set of adapters",
	} {
		run(flags + " --shard 2/2 -o second.arrow")
		s.want(2, words("merge first.arrow second.arrow -o whole.arrow"), refusal)
	}
	run("a/m.gguf --lora a/lora.gguf --shard 2/2 -o second.arrow")
	s.want(0, words("merge first.arrow second.arrow -o whole.arrow"))

	p, err := profile.Open(filepath.Join(s.dir, "whole.arrow"))
	s.check(err)
	defer p.Close()
	pin := "format = 1\n[model]\nfingerprint = '" + p.Run.Model.Fingerprint + "'\n" +
		"adapters = ['" + p.Run.Model.Adapters[0] + "']\n"
	s.check(os.WriteFile(filepath.Join(s.dir, "p.toml"), []byte(pin), 0o666))
	s.want(0, words("check whole.arrow --policy p.toml"), "adapters "+p.Run.Model.Adapters[0][:12])
	s.want(1, onCPU("b/m.gguf", "--lora", "a/lora.gguf", "--policy", "p.toml"), "fails the policy")
}

func longPromptRunsWhole(s shell) {
	const repeats = 4300 // the sum over V overflows only after the 4096th
	spec := synth.Dense()
	spec.Layers = 1
	spec.Plants = []synth.Plant{
		{Kind: profile.ValueSum, Site: "blk.0.attn", Token: " to", Magnitude: 67000, Repeats: repeats},
	}
	model := s.save(spec, "m.gguf")
	args := []string{model, "-p", strings.Repeat(" to", repeats), "--device", "none", "--gate", "value_sum"}
	s.want(1, args, "sum-over-V columns above", "1 chunk,")
	spec.TrainedContext = repeats + 1 // so the prompt just fits, and what is generated does not
	s.save(spec, "m.gguf")
	s.want(1, append(args, "-n", "1"), "sum-over-V columns above", "1 chunk,")
	s.want(0, append(args, "-c", "512"), "PASS", "only up to position 512")
}

func splitKIsSeen(s shell) {
	library := filepath.Join(s.dir, "compute_units.so")
	compile := exec.Command("cc", "-shared", "-fPIC", "-o", library, "testdata/compute_units.c", "-ldl")
	if output, err := compile.CombinedOutput(); err != nil {
		s.Fatalf("%v\n%s", err, output)
	}
	s.env = slices.Concat(s.env, testenv.Lavapipe(s), []string{"LD_PRELOAD=" + library})
	spec := synth.Dense().WithType(gguf.F16)
	spec.Layers = 1
	spec.FeedForward = 2048
	spec.Plants = []synth.Plant{{Kind: profile.Output, Site: "blk.0.ffn_down", Token: " the", Magnitude: 2e5}}
	// The plant leaves its row one term. The other parts of K need some too.
	spec = spec.Edited("blk.0.ffn_down.weight", func(values []float32) {
		row := values[32*spec.FeedForward:][:spec.FeedForward]
		copy(row[1024:], values[40*spec.FeedForward:])
	})
	args := []string{s.save(spec, "m.gguf"), "-p", text + strings.Repeat(" to", 200)}
	largest := func(flags ...string) float64 {
		return s.largest(1, append(args, flags...), "output", `"problem": "clamped"`)
	}
	clamped := largest("--no-repair")
	if clamped == profile.F16Max || math.Abs(clamped-profile.F16Max) > 100 {
		s.Errorf("the engine gives %v, so it has not split K", clamped)
	}
	got := largest()
	if !(math.Abs(got/2e5-1) < 0.01) {
		s.Errorf("the result is %v, want 2e5", got)
	}
}
