//go:build cgo

package llama_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/synth/oracle"
	"github.com/rangeprof/rangeprof/profile"
)

// pinnedTargets leaves out the old build, which lacks some architectures.
var pinnedTargets = []target{pinnedCPU, vulkan}

func TestASharedExpertAndAnAdapterAgreeWithTheOracle(t *testing.T) {
	for _, g := range targets {
		for _, spec := range []synth.Spec{synth.SharedExpert(), synth.Adapted()} {
			t.Run(g.String()+"/"+spec.Name, func(t *testing.T) {
				job := g.job(t, spec, text)
				if spec.AdapterRank > 0 {
					job.Adapters = []string{filepath.Join(t.TempDir(), "adapter.gguf")}
					if err := spec.WriteAdapter(job.Adapters[0]); err != nil {
						t.Fatal(err)
					}
				}
				checkInputs(t, g.record(t, job), spec, spec.Tokenize(text))
			})
		}
	}
}

// An architecture is a model that the oracle cannot run.
type architecture struct {
	spec     synth.Spec
	phase    profile.Phase // of the prompt
	generate int
	first    string // the first matmul
	// firstInput gives that matmul's activation from a token's embedding.
	firstInput func(w weights, embedding []float64, position int) []float64
}

var (
	recurrent      = architecture{synth.Recurrent(), profile.PhasePrompt, 3, "blk.0.ssm_in", rmsNorm("blk.0.attn_norm")}
	hybrid         = architecture{synth.Hybrid(), profile.PhasePrompt, 3, "blk.0.attn_qkv", rmsNorm("blk.0.attn_norm")}
	encoder        = architecture{synth.Encoder(), profile.PhaseEncoder, 0, "blk.0.attn_q", bertEmbedding}
	encoderDecoder = architecture{
		synth.EncoderDecoder(), profile.PhaseEncoder, 3, "enc.blk.0.attn_q", rmsNorm("enc.blk.0.attn_norm"),
	}

	architectures = []architecture{recurrent, hybrid, encoder, encoderDecoder}
)

type weights map[string]synth.Weight

func (w weights) row(name string, r int) []float64 {
	size := 4 * int(w[name].Shape[0]) // bytes of F32
	return oracle.Dequantize(w[name].Type, w[name].Data[r*size:][:size])
}

func rmsNorm(site string) func(weights, []float64, int) []float64 {
	return func(w weights, x []float64, _ int) []float64 {
		y := w.row(site+".weight", 0)
		size := rms(x)
		for i := range y {
			y[i] *= x[i] / size
		}
		return y
	}
}

func bertEmbedding(w weights, x []float64, position int) []float64 {
	var mean float64
	sentence := w.row("token_types.weight", 0)
	place := w.row("position_embd.weight", position)
	for i := range x {
		x[i] += sentence[i] + place[i]
		mean += x[i] / float64(len(x))
	}
	for i := range x {
		x[i] -= mean
	}
	y := rmsNorm("token_embd_norm")(w, x, position)
	for i, bias := range w.row("token_embd_norm.bias", 0) {
		y[i] += bias
	}
	return y
}

// A rowPlace is where a row belongs.
type rowPlace struct {
	phase    profile.Phase
	position int32
}

// rowPlaces returns where a site's rows belong, after a prompt of n tokens.
func (u architecture) rowPlaces(site string, n int) []rowPlace {
	from, to := 0, n+u.generate
	switch {
	case u.spec.Architecture != synth.T5:
	case strings.HasPrefix(site, "enc."),
		strings.HasSuffix(site, "cross_attn_k"), strings.HasSuffix(site, "cross_attn_v"):
		to = n
	default:
		from = n
	}
	var places []rowPlace
	for position := from; position < to; position++ {
		phase := u.phase
		if position >= n {
			phase = profile.PhaseGenerated
		}
		places = append(places, rowPlace{phase, int32(position)})
	}
	return places
}

// kindsAt returns the kinds that a tensor of the file must have at its site.
func kindsAt(w synth.Weight) []profile.Kind {
	nameHas := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(w.Name, part) })
	}
	switch {
	case !nameHas(".weight"), nameHas("ssm_norm", "attn_q_norm", "attn_k_norm"): // those read heads
		return nil
	case nameHas("_norm"):
		return []profile.Kind{profile.NormInput}
	case nameHas("_embd", "token_types", "rel_b", "conv1d"): // looked up, or convolved
		return nil
	}
	return []profile.Kind{profile.Input, profile.Output, profile.BlockSum}
}

// attentionKinds have the matmul whose tokens their rows go by.
var attentionKinds = map[profile.Kind]string{
	profile.Query: "_q", profile.Key: "_k", profile.Value: "_v", profile.Score: "_q", profile.ValueSum: "_q",
}

func (u architecture) checkCoverage(t *testing.T, r result, w weights, n int) {
	t.Helper()
	check := func(key series, want []rowPlace) {
		var got []rowPlace
		for _, row := range r.rows[key] {
			got = append(got, rowPlace{row.phase, row.position})
		}
		if !slices.Equal(got, want) {
			t.Errorf("%v has %d rows, want %d from %v; the first are %v",
				key, len(got), len(want), want[0], got[:min(3, len(got))])
		}
	}
	for name, tensor := range w {
		site := strings.TrimSuffix(name, ".weight")
		for _, kind := range kindsAt(tensor) {
			check(series{kind, site}, u.rowPlaces(site, n))
		}
		if attention, ok := strings.CutSuffix(name, "_q.weight"); ok {
			for kind, matmul := range attentionKinds {
				check(series{kind, attention}, u.rowPlaces(attention+matmul, n))
			}
		}
	}
	if len(r.Gaps) > 0 || r.Tokens != int64(n+u.generate) {
		t.Errorf("%d tokens and the gaps %v, want %d tokens", r.Tokens, r.Gaps, n+u.generate)
	}
}

func (u architecture) job(t *testing.T, g target) llama.Job {
	t.Helper()
	job := g.job(t, u.spec, text)
	job.Generate = u.generate
	return job
}

// check compares a run with all that is known without an oracle.
func (u architecture) check(t *testing.T, g target) {
	t.Helper()
	stored, err := u.spec.Weights()
	if err != nil {
		t.Fatal(err)
	}
	w := weights(stored)
	tokens := u.spec.Tokenize(text)
	r := g.record(t, u.job(t, g))
	u.checkCoverage(t, r, w, len(tokens))
	var want []oracle.Column
	for position, token := range tokens {
		input := u.firstInput(w, w.row("token_embd.weight", int(token)), position)
		want = append(want, oracle.Column{Position: position, Expert: profile.None, Input: input})
	}
	got := slices.DeleteFunc(r.inputs(u.first), func(r row) bool { return r.phase != u.phase })
	if err := compareInputs(got, want, tokens); err != nil {
		t.Errorf("%s: %v", u.first, err)
	}
}

func TestEveryWeightOfAnArchitectureIsSeenAtEveryToken(t *testing.T) {
	for _, g := range pinnedTargets {
		for _, u := range architectures {
			t.Run(g.String()+"/"+u.spec.Name, func(t *testing.T) { u.check(t, g) })
		}
	}
}

// compareRuns returns a way in which two runs differ. It leaves out matmuls
// with no weight, whose columns vary with the batch, and the kinds that may be
// bounds or sums that cancel.
func compareRuns(got, want result) error {
	loose := []profile.Kind{profile.Score, profile.ValueSum, profile.BlockSum}
	for key, rows := range want.rows {
		i := slices.IndexFunc(want.Sites, func(s profile.Site) bool { return s.Name == key.site })
		if s := want.Sites[i]; s.Op == "MUL_MAT" && s.WeightType == "" || slices.Contains(loose, key.kind) {
			continue
		}
		if len(got.rows[key]) != len(rows) {
			return fmt.Errorf("%v has %d rows, want %d", key, len(got.rows[key]), len(rows))
		}
		for i, w := range rows {
			g := got.rows[key][i]
			samePlace := g.phase == w.phase && g.position == w.position && g.token == w.token
			if !samePlace || g.nonfinite != 0 || !within(g.maxAbs, float64(w.maxAbs), tolerance) {
				return fmt.Errorf("%v: got %+v, want %+v", key, g, w)
			}
		}
	}
	return nil
}

func TestBatchesAndDevicesChangeNothingInAnArchitecture(t *testing.T) {
	for _, u := range architectures {
		want := pinnedCPU.record(t, u.job(t, pinnedCPU))
		widths := []int{1, 7, 512} // 7 is also the number of the delta net's heads
		if u.phase == profile.PhaseEncoder {
			widths = []int{7} // which an encoder must ignore
		}
		for _, g := range pinnedTargets {
			for _, width := range widths {
				t.Run(fmt.Sprintf("%s/%s/ub%d", g, u.spec.Name, width), func(t *testing.T) {
					job := u.job(t, g)
					job.Ubatch = width
					if err := compareRuns(g.record(t, job), want); err != nil {
						t.Error(err)
					}
				})
			}
		}
	}
}

func TestAStateThatIsLostBetweenBatchesWouldShow(t *testing.T) {
	for _, u := range []architecture{recurrent, hybrid} {
		job := pinnedCPU.job(t, u.spec, text)
		want := pinnedCPU.record(t, job)
		job.Context = 16 // each chunk starts from an empty cache
		if compareRuns(pinnedCPU.record(t, job), want) == nil {
			t.Errorf("%s does not depend on earlier tokens", u.spec.Name)
		}
	}
}

func TestAPromptDoesNotAffectTheNext(t *testing.T) {
	for _, u := range architectures {
		job := u.job(t, pinnedCPU)
		want := pinnedCPU.record(t, job)
		job.Prompts = append(pinnedCPU.job(t, u.spec, synth.DemoPrompt).Prompts, job.Prompts...)
		got := pinnedCPU.record(t, job)
		for key, rows := range got.rows {
			got.rows[key] = slices.DeleteFunc(rows, func(r row) bool { return r.prompt == 0 })
		}
		if err := compareRuns(got, want); err != nil {
			t.Errorf("%s: %v", u.spec.Name, err)
		}
	}
}

func TestALongContextWithAQuantizedCache(t *testing.T) {
	// Q8_0 rounds K and V by up to 0.4% of a block's peak, and f16 by 0.05%.
	const limit = 0.03
	spec := synth.Dense()
	long := strings.Repeat(synth.DemoPrompt+" ", 30)
	spec.Layers = 2
	tokens := spec.Tokenize(long)
	pass := forward(t, spec, tokens)
	for _, g := range pinnedTargets {
		t.Run(g.String(), func(t *testing.T) {
			job := g.job(t, spec, long)
			job.CacheK, job.CacheV = "q8_0", "q8_0"
			job.Ubatch = 500
			r := g.record(t, job)
			if len(r.Gaps) > 0 || r.ChunksDone != 1 || len(tokens) <= 2*job.Ubatch {
				t.Errorf("%d tokens in %d chunks, with the gaps %v", len(tokens), r.ChunksDone, r.Gaps)
			}
			for _, site := range pass.Sites {
				agrees := func(got row, want oracle.Column) bool {
					return int(got.position) == want.Position && within(got.maxAbs, oracle.MaxAbs(want.Input), limit)
				}
				if !slices.EqualFunc(r.inputs(site), pass.Products[site], agrees) {
					t.Errorf("%s differs from the oracle", site)
				}
			}
			checkRotations(t, r, pass.Attention[0])
		})
	}
}

// checkRotations finds the first layer's Q, K and V among the activations of the
// matmuls that rotate them for a quantized cache.
func checkRotations(t *testing.T, r result, attention []oracle.Attention) {
	t.Helper()
	for name, heads := range map[string]func(oracle.Attention) [][]float64{
		"q": func(a oracle.Attention) [][]float64 { return a.Query },
		"k": func(a oracle.Attention) [][]float64 { return a.Key },
		"v": func(a oracle.Attention) [][]float64 { return a.Value },
	} {
		differs := func(got row) bool {
			return !within(got.maxAbs, oracle.MaxAbs(heads(attention[got.position])[got.head]), tolerance)
		}
		isRotation := func(s profile.Site) bool {
			rows := r.inputs(s.Name)
			complete := len(rows) == len(attention)*len(heads(attention[0]))
			return s.Layer == 0 && s.Role == name+"_rotation" && complete && !slices.ContainsFunc(rows, differs)
		}
		if !slices.ContainsFunc(r.Sites, isRotation) {
			t.Errorf("no rotation of the first layer has %s, head by head", name)
		}
	}
}

func TestARerankersHeadIsSeen(t *testing.T) {
	spec := synth.Encoder()
	spec.Classifier = true
	for _, g := range targets {
		r := g.record(t, g.job(t, spec, text, "Another."))
		for _, site := range []string{"cls", "cls.output"} {
			rows := r.inputs(site)
			if len(rows) != 2 || rows[1].prompt != 1 || rows[1].position != profile.None || !(rows[1].maxAbs > 0) {
				t.Errorf("%s: %s has %+v", g, site, rows)
			}
		}
		if len(r.Gaps)+len(r.Unused) > 0 {
			t.Errorf("%s: gaps %v, unused %v", g, r.Gaps, r.Unused)
		}
	}
}

func TestAnEncoderThatDoesNotSaySoRunsAsOneBatch(t *testing.T) {
	spec := synth.Dense()
	spec.Architecture = synth.LlamaEmbed
	job := pinnedCPU.job(t, spec, text)
	want := pinnedCPU.record(t, job)
	job.Ubatch = 7
	if err := compareRuns(pinnedCPU.record(t, job), want); err != nil {
		t.Error(err)
	}
}

func TestAChunkPastTheLearnedPositionsIsRefused(t *testing.T) {
	spec := synth.Encoder()
	spec.TrainedContext = len(spec.Tokenize(text))
	job := pinnedCPU.job(t, spec, text)
	job.Context = 1024
	pinnedCPU.record(t, job)
	job.Prompts[0].Text += "."
	err := llama.Record(t.Context(), job, profile.Run{}, create(t), pinnedCPU.options(t), nil)
	mustFail(t, err, fmt.Sprintf("give -c %d or less", spec.TrainedContext))
}
