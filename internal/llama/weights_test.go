//go:build cgo

package llama_test

import (
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/synth/oracle"
	"github.com/rangeprof/rangeprof/profile"
)

func TestEachWeightsRangeIsThatOfItsRows(t *testing.T) {
	for _, typ := range []gguf.Type{gguf.F32, gguf.F16, gguf.BF16, gguf.Q8_0, gguf.Q4_K} {
		spec := synth.MoE().WithType(typ)
		spec.Vocabulary = 20000 // so that rows cross the pieces that a file is read in
		spec.Shards = 2
		weights, err := spec.Weights()
		if err != nil {
			t.Fatal(err)
		}
		for _, s := range pinnedCPU.record(t, pinnedCPU.job(t, spec, "a")).Sites {
			if !s.HasWeight() {
				continue
			}
			stored := weights[s.Name+".weight"]
			var maxima []float64
			for row := range slices.Chunk(oracle.Dequantize(stored.Type, stored.Data), int(stored.Shape[0])) {
				maxima = append(maxima, oracle.MaxAbs(row))
			}
			rows := int64(len(maxima))
			maxima = slices.DeleteFunc(maxima, func(m float64) bool { return m == 0 })
			w := s.Weights
			least, most := slices.Min(maxima), slices.Max(maxima)
			if w.Rows != rows || !within(w.Max, most, 1e-6) || !within(w.Min, least, 1e-6) {
				t.Errorf("%s, %s: got %+v, want %d rows from %g to %g", typ, s.Name, w, rows, least, most)
			}
		}
	}
}

func TestTinyRowsCountOnlyIfF16WouldChangeThem(t *testing.T) {
	for typ, below := range map[gguf.Type]int64{gguf.F32: 320, gguf.F16: 0, gguf.Q8_0: 0} {
		spec := synth.Dense().WithType(typ).Scaled("blk.1.ffn_up.weight", 1e-4)
		w := pinnedCPU.record(t, pinnedCPU.job(t, spec, "a")).site(t, "blk.1.ffn_up").Weights
		if w.Below != below || w.Max == 0 {
			t.Errorf("%s: got %+v, want %d rows below", typ, w, below)
		}
	}
}

func TestNaNIsFoundInWeightsThatNoTokenReaches(t *testing.T) {
	moe := synth.MoE()
	lastEmbedding := (moe.Vocabulary - 1) * moe.Width // filler, which no text gives
	for _, c := range []struct {
		spec synth.Spec
		want profile.NonfiniteWeight
	}{
		{
			moe.WithValue("token_embd.weight", lastEmbedding, math.NaN()),
			profile.NonfiniteWeight{Name: "token_embd.weight", Type: "f32", Expert: profile.None, Rows: 1, Elements: 1},
		},
		{ // one block's scale overflows
			moe.WithType(gguf.Q8_0).WithValue("token_embd.weight", lastEmbedding+40, 1e9),
			profile.NonfiniteWeight{
				Name: "token_embd.weight", Type: "q8_0", Expert: profile.None, Rows: 1, Elements: 32,
			},
		},
		{
			moe.WithType(gguf.F16).WithValue("blk.1.ffn_up_exps.weight", 6*moe.Width*moe.FeedForward, math.Inf(1)),
			profile.NonfiniteWeight{
				Name: "blk.1.ffn_up_exps.weight", Type: "f16", Expert: 6, Rows: 1, Elements: 1, OnlyInf: true,
			},
		},
	} {
		r := pinnedCPU.record(t, pinnedCPU.job(t, c.spec, "a"))
		if !slices.Equal(r.NonfiniteWeights, []profile.NonfiniteWeight{c.want}) {
			t.Errorf("got %+v, want %+v", r.NonfiniteWeights, c.want)
		}
	}
}

func TestTheRunIdentifiesItsModelAndAdapters(t *testing.T) {
	spec := synth.Adapted()
	job := pinnedCPU.job(t, spec, "a")
	job.Adapters = []string{filepath.Join(t.TempDir(), "adapter.gguf")}
	if err := spec.WriteAdapter(job.Adapters[0]); err != nil {
		t.Fatal(err)
	}
	model := pinnedCPU.record(t, job).Model
	for path, got := range map[string]string{
		job.Model:       model.Fingerprint,
		job.Adapters[0]: strings.Join(model.Adapters, ""),
	} {
		file, err := gguf.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		if want, err := file.Fingerprint(); err != nil || got != want {
			t.Errorf("%s: got %s, want %s (%v)", path, got, want, err)
		}
	}
}

func TestALongPromptRunsWholeAndACorpusIsCut(t *testing.T) {
	spec := synth.Dense()
	spec.Layers = 1
	spec.TrainedContext = 4200
	for _, c := range []struct{ tokens, flag, chunks, context, cutAt int }{
		{tokens: 4200, chunks: 1, context: 4200},
		{tokens: 4201, chunks: 2, context: 4096, cutAt: 4096},
		{tokens: 600, flag: 512, chunks: 2, context: 512, cutAt: 512},
	} {
		job := pinnedCPU.job(t, spec, strings.Repeat(" to", c.tokens-1))
		job.Context = c.flag
		job.Kinds = nil
		r := pinnedCPU.record(t, job)
		if r.Tokens != int64(c.tokens) || r.ChunksDone != c.chunks || r.Settings.Context != c.context ||
			r.CutAt() != c.cutAt {
			t.Errorf("%+v: %d tokens in %d chunks, with %+v", c, r.Tokens, r.ChunksDone, r.Settings)
		}
	}
}
