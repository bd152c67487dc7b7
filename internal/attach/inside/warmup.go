//go:build cgo

package inside

import (
	"slices"
	"sync"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/profile"
)

// warmups are the made-up batches that llama.cpp's programs run before any real
// one. Only an exact match counts, and only once, since a real batch that was
// taken for one would be left out of the verdict.
type warmups struct {
	mu       sync.Mutex
	expected [][]int32
	decoder  []int32 // expected once an encoder-decoder's encoder has had its own
}

// MaxWarmupTokens is how many tokens they can have in all: two batches of two,
// and a decoder's first.
const MaxWarmupTokens = 5

// byModel has the process's warmups by the model's file. They cannot be kept by
// scheduler, since a context gets a new one when its settings change.
var byModel sync.Map

func warmupsOf(model *gguf.Model) *warmups {
	if model == nil {
		return &warmups{}
	}
	ids := func(keys ...string) (tokens []int32) {
		for _, key := range keys {
			if id, ok := model.Int(key); ok && id >= 0 {
				tokens = append(tokens, int32(id))
			}
		}
		return tokens
	}
	// common_init_from_params runs BOS and EOS. llama-server then tries whether
	// the cache can drop a token, with two of id 0.
	w, _ := byModel.LoadOrStore(model.Files[0], &warmups{
		expected: [][]int32{ids("tokenizer.ggml.bos_token_id", "tokenizer.ggml.eos_token_id"), {0, 0}},
		decoder:  ids(model.Architecture + ".decoder_start_token_id"),
	})
	return w.(*warmups)
}

// take reports whether the model's next batch is a warm-up.
func (w *warmups) take(b *hook.Batch) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	i := slices.IndexFunc(w.expected, func(tokens []int32) bool { return slices.Equal(tokens, b.Tokens) })
	if i < 0 || b.Positions[0] > 0 {
		w.expected = nil
		return false
	}
	w.expected = slices.Delete(w.expected, i, i+1)
	if b.Phase == profile.PhaseEncoder {
		w.expected = append(w.expected, w.decoder)
		w.decoder = nil
	}
	return true
}
