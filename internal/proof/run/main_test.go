//go:build cgo

package run

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/synth/oracle"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

// likeLarge is a setting under which a child treats a tiny model on lavapipe as it
// would a large one on a GPU.
const likeLarge = "RANGEPROF_TEST_LIKE_LARGE"

// likeFused is a setting under which a replay has too little of the run's divergence, as it
// would if a fused kernel were wrong.
const likeFused = "RANGEPROF_TEST_LIKE_FUSED"

func TestMain(m *testing.M) {
	if os.Getenv(likeFused) != "" {
		leastReproduced = 2
	}
	if os.Getenv(likeLarge) != "" {
		rowRangeBytes = 100 << 10
		sharedBytes = 10 << 10
		avoidSoftwareAdapter = false
	}
	child.Serve()
	os.Exit(m.Run())
}

// plantedAt is the position of the planted token in synth.DemoPrompt.
var plantedAt = int32(slices.Index(synth.Demo().Tokenize(synth.DemoPrompt), synth.Demo().Tokenize("a the")[2]))

// workload runs the model on the pinned engine's CPU, over the demo's prompt.
func workload(t *testing.T, spec synth.Spec) Workload {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := spec.Write(path); err != nil {
		t.Fatal(err)
	}
	w := Workload{Prompts: []prompt.Prompt{{Text: synth.DemoPrompt}}, Options: llama.Options{
		Engine: llama.EngineOf(testenv.Engine(t, testenv.Pinned)), Model: path,
		GPULayers: llama.AllLayers, Devices: []string{"none"}, Threads: 1,
	}}
	if spec.AdapterRank > 0 {
		w.Adapters = []string{path + ".lora"}
		if spec.WriteAdapter(w.Adapters[0]) != nil {
			t.Fatal("cannot write the adapter")
		}
	}
	w.Facts.Model.Fingerprint = path
	return w
}

// inF32 keeps attention from rounding, so that the oracle's figures are met.
func inF32(w Workload) Workload {
	w.Flash = "off"
	w.CacheK = "f32"
	w.CacheV = "f32"
	return w
}

func withEnv(env ...string) Options { return Options{Options: child.Options{Env: env}} }

func wantVerdict(t *testing.T, checks []proof.Check, want profile.Verdict) {
	t.Helper()
	if c := proof.Decisive(checks); c.Verdict() != want {
		t.Errorf("verdict %d, want %d: %s %s has problem %d, with %+v %+v",
			c.Verdict(), want, c.Group, c.Name, c.Problem, c.Site, c.Logits)
	}
}

func wantNear(t *testing.T, what string, got measure.Figure, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(float64(got)/want-1) <= tolerance) {
		t.Errorf("%s is %g, want %g", what, got, want)
	}
}

func names(sites []proof.Site) (list []string) {
	for _, s := range sites {
		list = append(list, s.Name)
	}
	return list
}

// truth is a model's forward pass over the demo's prompt, in float64.
type truth struct {
	*oracle.Pass
	tokens []int32
}

func truthOf(t *testing.T, spec synth.Spec) truth {
	t.Helper()
	tokens := spec.Tokenize(synth.DemoPrompt)
	pass, err := oracle.Forward(spec, tokens)
	if err != nil {
		t.Fatal(err)
	}
	return truth{pass, tokens}
}

func (tr truth) logProbabilities(position int) []float64 {
	logits := slices.Clone(tr.Products["output"][position].Output)
	sum := 0.0
	for i := range logits {
		if adapted := tr.Products["output.lora_b"]; adapted != nil {
			logits[i] += synth.AdapterScale * adapted[position].Output[i]
		}
		sum += math.Exp(logits[i])
	}
	for i := range logits {
		logits[i] -= math.Log(sum)
	}
	return logits
}

func (tr truth) perplexity() float64 {
	var loss float64
	for i, next := range tr.tokens[1:] {
		loss -= tr.logProbabilities(i)[next]
	}
	return math.Exp(loss / float64(len(tr.tokens)-1))
}

func (tr truth) meanKL(other truth) (kl float64) {
	for i := range tr.tokens {
		q := other.logProbabilities(i)
		for token, p := range tr.logProbabilities(i) {
			kl += math.Exp(p) * (p - q[token])
		}
	}
	return kl / float64(len(tr.tokens))
}

// edited returns the model with one of its tensors changed.
func edited(spec synth.Spec, tensor string, edit func([]float32)) synth.Spec {
	spec.Edit = func(name string, values []float32) {
		if name == tensor {
			edit(values)
		}
	}
	return spec
}

func plantNaN(values []float32) { values[0] = float32(math.NaN()) }
