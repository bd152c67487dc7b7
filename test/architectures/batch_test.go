//go:build architectures

package architectures

import (
	"errors"
	"io"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
)

var embeddedModel = synth.Dense().WithType(gguf.F32)

// The newest build takes batches through llama_process, and the others through llama_decode.
func TestEmbeddingsRunAsTheirTokens(t *testing.T) {
	newest, err := install.Find(t.Context(), install.Options{Dir: newestBuild(t)})
	must(t, err)
	path := filepath.Join(t.TempDir(), "model.gguf")
	must(t, embeddedModel.Write(path))
	for _, e := range []install.Engine{newest, testenv.Engine(t, testenv.Pinned), testenv.Engine(t, testenv.Old)} {
		o := llama.Options{Engine: llama.EngineOf(e), Model: path}
		drain := func(r io.Reader) error {
			_, err := io.ReadAll(r)
			return err
		}
		must(t, embedTask.Run(t.Context(), o, o.Child(child.Options{}), drain))
	}
}

var embedTask = child.Register("embed", func(o llama.Options, _ io.Writer) error {
	if err := o.Load(); err != nil {
		return err
	}
	model, err := ggml.LoadModel(o.Model, ggml.ModelOptions{})
	if err != nil {
		return err
	}
	ctx, err := model.NewContext(ggml.ContextOptions{Len: 64, Batch: 64, Threads: 1, TypeK: ggml.F16, TypeV: ggml.F16})
	if err != nil {
		return err
	}
	weights, err := embeddedModel.Weights()
	if err != nil {
		return err
	}
	tokens := []int32{40, 50, 60}
	in := ggml.Input{Width: embeddedModel.Width, Positions: []int32{0, 1, 2}}
	table := ggml.Elements[float32](weights["token_embd.weight"].Data)
	for _, token := range tokens {
		in.Embeddings = append(in.Embeddings, table[int(token)*in.Width:][:in.Width]...)
	}
	if err := ctx.Decode(tokens); err != nil {
		return err
	}
	want := slices.Clone(ctx.Logits(2))
	ctx.ClearMemory()
	if err := ctx.DecodeInput(in); err != nil {
		return err
	}
	if !slices.Equal(ctx.Logits(2), want) {
		return errors.New("embeddings give other logits than their tokens")
	}
	ctx.ClearMemory()
	in.Positions = []int32{0, 0, 1}
	if err := ctx.DecodeInput(in); err != nil {
		return err
	}
	if slices.Equal(ctx.Logits(2), want) {
		return errors.New("the positions make no difference")
	}
	return nil
})
