//go:build cgo

package verdicts

import (
	"encoding/gob"
	"encoding/json"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

func TestMain(m *testing.M) {
	child.Serve()
	os.Exit(m.Run())
}

func (s shell) withOutlier(kind profile.Kind, value float64) string {
	s.Helper()
	return s.save(synth.Dense().Scaled("blk.0.attn_q.weight", 3).WithCacheOutlier(0, kind, value), "m.gguf")
}

func ownCacheIsJudged(s shell) {
	s.want(0, onCPU(s.withOutlier(profile.Key, 0), words("-ctk q4_0 -ctv q4_0 -fa on --gate all")...), "FITS", "PASS")

	model := s.withOutlier(profile.Key, 600)
	s.want(1, onCPU(model, words("-ctk q4_0 -fa on --gate all")...),
		"BREAKS on CPU", "q4_0 is too coarse for the key of blk.0.attn,", "at run time -ctk q8_0")
	for _, flags := range []string{"", "--backend metal", "--format junit", "--format html", "--format md"} {
		s.want(1, words("check p.arrow "+flags), "the key is lossy", "blk.0.attn")
	}
	s.want(0, words("check p.arrow --gate input"), "too coarsely cached but not gated: key")
	s.want(0, words("check p.arrow --cache-type Q8_0"),
		"FITS", "no outlier or range of K or V rules out a cache of type q8_0")
	// Only the rotated key is within 448.
	s.want(1, words("check p.arrow --cache-type f8_e4m3"), "fails at f8_e4m3", "its cache's limit of 448")
	s.want(2, words("check p.arrow --cache-type q9"), "no cache type")
	s.check(os.WriteFile(filepath.Join(s.dir, "p.toml"), []byte("format = 1\ncache_type = 'q5_1'\n"), 0o666))
	s.want(1, words("check p.arrow --policy p.toml"), "type q5_1: the key is lossy")

	var report struct{ Remedies []struct{ How string } }
	s.check(json.Unmarshal(s.want(0, words("report p.arrow --format json"), `"problem": "lossy"`), &report))
	if len(report.Remedies) != 1 || report.Remedies[0].How != "flag" {
		s.Errorf("the remedies are %v, want only a flag", report.Remedies)
	}
	s.want(1, []string{"fix", model, "-p", text, "--device", "none", "-ctk", "q4_0", "-o", "fixed.gguf"},
		"NOT MENDED", "the cache's type", "-ctk q8_0")
}

func cacheNeedsItsFacts(s shell) {
	s.want(2, onCPU(s.save(synth.Dense(), "m.gguf"), words("-ctk q8_0 --kinds key,value --gate key")...),
		"judged by the queries")
	s.want(0, words("check p.arrow --gate key --cache-type f16"))
	old, err := filepath.Abs("../../cmd/rangeprof/testdata/format-1/whole.arrow")
	s.check(err)
	s.want(2, []string{"check", old, "--gate", "input", "--prescale", "2^-6", "--cache-type", "q8_0"},
		"record it again with this release")
	s.want(2, []string{"check", old, "--gate", "input", "--prescale", "2^-6", "--cache-type", "f8_e4m3"},
		"the model's scales")

	// An encoder has no cache.
	s.want(0, onCPU(s.save(synth.Encoder(), "m.gguf"), words("-ctk q4_0 --kinds key,value --gate key")...))
	s.want(2, words("check p.arrow --gate key --cache-type q4_0"), "no profile has attention with a cache")
}

func floatCachesHaveTheirRanges(s shell) {
	model := s.withOutlier(profile.Key, 1e5)
	for _, flags := range []string{"-ctk bf16", "-ctk f32 -fa off"} {
		s.want(0, onCPU(model, words(flags+" --backend cpu")...), "Fits on CPU", "PASS")
		s.want(1, words("check p.arrow --backend cpu --cache-type f16"), "overflows the f16 cache")
		s.want(1, words("check p.arrow --backend cuda"), "cache to f16")
	}
	s.want(1, onCPU(model, words("-ctk f32 -fa on --backend cpu")...), "NaN or inf")

	faint := synth.Dense().Scaled("blk.0.attn_v.weight", 5e-4).Scaled("blk.0.attn_output.weight", 2e3)
	s.want(1, onCPU(s.save(faint, "m.gguf"), "--cache-type", "f8_e4m3"), "the value is lossy")
	s.want(0, words("check p.arrow --cache-type q8_0"))
}

func aRotatedSumProvesNoOther(s shell) {
	model := s.save(synth.Dense().WithFlatAttention(2000), "m.gguf")
	s.want(1, onCPU(model, words("-fa on --backend vulkan")...), "sum over V")
	s.want(2, onCPU(model, words("-fa on -ctv q8_0 --backend vulkan --cache-type f16")...), "again with -ctv f16")

	s.want(0, onCPU(s.save(synth.Dense(), "m.gguf"), words("-fa on -ctv q8_0 --backend vulkan --cache-type f16")...))
}

const atLimit = 0.02 // the divergence that docs/backends.md gives

// No query or weight reads these outliers, and they vary from token to token.
func severalOutliersAreSeen(s shell) {
	const outliers = 8
	spec := synth.Dense()
	spec = spec.Edited("blk.0.attn_v.weight", func(values []float32) {
		for head := range slices.Chunk(values, spec.HeadSize*spec.Width) {
			scale(head[:outliers*spec.Width], 60)
		}
	})
	spec = spec.Edited("blk.0.attn_output.weight", func(values []float32) {
		for head := range slices.Chunk(values, spec.HeadSize) {
			scale(head[:outliers], 0)
		}
	})
	model := s.save(spec, "m.gguf")
	for _, flags := range []string{"-fa off", "-fa on", "-fa on -ctv q8_0"} {
		s.want(0, onCPU(model, words(flags+" --cache-type q8_0")...))
		s.want(1, words("check p.arrow --cache-type q4_0"), "the value is lossy: blk.0.attn")
	}
	if kl := s.divergences(model, profile.Value, "q8_0", "q4_0"); !(kl[0] < atLimit && kl[1] > atLimit) {
		s.Errorf("the mean KL divergences are %v", kl)
	}
}

// One channel of V is 8 for every token, and the rest are about 1.
func aSmallConstantIsHarmless(s shell) {
	const factor = 90 // undoes what the norm makes of the other channels
	spec := synth.Dense().WithFlatAttention(8.0/factor).Scaled("blk.0.attn_v.weight", factor)
	spec = spec.Edited("blk.0.attn_v.weight", func(values []float32) {
		const row, channel = 3, 40 // of the constant
		weights := values[row*spec.Width:][:spec.Width]
		clear(weights[:channel])
		clear(weights[channel+1:])
	})
	spec.Layers = 1
	s.want(0, onCPU(s.save(spec, "m.gguf"), "--cache-type", "q4_0"))
}

func cacheLimitsMatchLogits(s shell) {
	for _, c := range []struct {
		kind         profile.Kind
		outlier      float64
		safe, unsafe string
	}{
		{profile.Key, 60, "q8_0", "q4_0"},
		{profile.Key, 35, "q5_0", "q4_1"},
		{profile.Key, 3000, "f16", "q8_0"},
		{profile.Value, 100, "q8_0", "q4_0"},
		{profile.Value, 2500, "f16", "q8_0"},
	} {
		model := s.withOutlier(c.kind, c.outlier)
		s.want(0, onCPU(model, "--cache-type", c.safe))
		s.want(1, words("check p.arrow --cache-type "+c.unsafe), "the "+string(c.kind)+" is lossy: blk.0.attn")
		kl := s.divergences(model, c.kind, c.safe, c.unsafe)
		if !(kl[0] < atLimit && kl[1] > atLimit) {
			s.Errorf("%+v: the mean KL divergences are %v", c, kl)
		}
	}
}

type cacheJob struct {
	Engine install.Engine
	Model  string
	Kind   profile.Kind
	Types  []string
}

// divergences returns the mean KL divergence from an f16 cache of each type for K or for V.
func (s shell) divergences(model string, kind profile.Kind, types ...string) (kl []float64) {
	s.Helper()
	job := cacheJob{testenv.Engine(s, testenv.Pinned), filepath.Join(s.dir, model), kind, types}
	s.check(divergenceTask.Run(s.Context(), job, child.Options{Env: job.Engine.Env()}, func(r io.Reader) error {
		return gob.NewDecoder(r).Decode(&kl)
	}))
	return kl
}

// divergenceTask runs llama.cpp with no hook.
var divergenceTask = child.Register("divergence", func(job cacheJob, out io.Writer) error {
	if err := ggml.LoadLlama(job.Engine.Library, job.Engine.PluginDirs()); err != nil {
		return err
	}
	model, err := ggml.LoadModel(job.Model, ggml.ModelOptions{Devices: []ggml.Device{}})
	if err != nil {
		return err
	}
	tokens := model.Vocabulary().Tokenize(text)
	var base []float64
	var divergences []float64
	for _, name := range append([]string{"f16"}, job.Types...) {
		o := ggml.ContextOptions{
			Len: len(tokens), Batch: len(tokens), Threads: 1, Flash: ggml.FlashOn, TypeK: ggml.F16, TypeV: ggml.F16,
		}
		if job.Kind == profile.Key {
			o.TypeK, _ = ggml.CacheType(name)
		} else {
			o.TypeV, _ = ggml.CacheType(name)
		}
		context, err := model.NewContext(o)
		if err != nil {
			return err
		}
		if err := context.Decode(tokens); err != nil {
			return err
		}
		var own []float64
		for i := range tokens {
			own = append(own, logSoftmax(context.Logits(i))...)
		}
		if base == nil {
			base = own
			continue
		}
		var sum float64
		for i := range base {
			sum += math.Exp(base[i]) * (base[i] - own[i])
		}
		divergences = append(divergences, sum/float64(len(tokens)))
	}
	return gob.NewEncoder(out).Encode(divergences)
})

func logSoftmax(logits []float32) (logs []float64) {
	largest := float64(slices.Max(logits))
	var sum float64
	for _, v := range logits {
		sum += math.Exp(float64(v) - largest)
	}
	for _, v := range logits {
		logs = append(logs, float64(v)-largest-math.Log(sum))
	}
	return logs
}

func f8IsAWindow(s shell) {
	spec := synth.Dense()
	spec.Plants = []synth.Plant{{Kind: profile.Input, Site: "blk.1.ffn_down", Token: " the", Magnitude: 500}}
	s.want(1, onCPU(s.save(spec, "m.gguf"), "--dtype", "f8_e4m3"), "fails at f8_e4m3: 1 column above: blk.1.ffn_down")
	policy := "format = 1\ndtype = 'f8_e4m3'\nprescale = 0.5\n"
	s.check(os.WriteFile(filepath.Join(s.dir, "p.toml"), []byte(policy), 0o666))
	s.want(0, words("check p.arrow --policy p.toml"), "fits at f8_e4m3 2^-1")
}
