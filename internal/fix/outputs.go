//go:build cgo

package fix

import (
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/profile"
)

// An outputKey says which column of a model's logits or embeddings is meant.
type outputKey struct {
	Phase profile.Phase
	profile.ChunkID
	Position int32
	Pooled   bool
}

// A savedOutput is where the original's column is in the file of outputs.
type savedOutput struct {
	Token  int32
	Offset int64
	Len    int
}

// outputs is the observer of what a model gives. It saves the original's in a file, and
// compares the new model's with them, so the two are never loaded together.
type outputs struct {
	file       *os.File
	vocabulary int
	// hasDecoder says that what an encoder gives is not yet the model's output.
	hasDecoder bool
	saved      map[outputKey]savedOutput
	size       int64

	comparing  bool
	diverged   map[profile.ChunkID]bool // the two have generated different text
	logits     measure.Tally
	embeddings Embeddings
	noise      measure.Error
}

// newOutputs returns an observer that compares if it is given the original's outputs, and otherwise saves.
func newOutputs(s *llama.Session, original map[outputKey]savedOutput) *outputs {
	o := &outputs{
		vocabulary: s.Model.Vocabulary().Len(), hasDecoder: s.Model.HasEncoder() && s.Model.HasDecoder(),
		saved: original, comparing: original != nil, diverged: map[profile.ChunkID]bool{},
	}
	if !o.comparing {
		o.saved = map[outputKey]savedOutput{}
	}
	return o
}

// logitsSize returns the most bytes that a session's logits take.
func logitsSize(s *llama.Session) (bytes int64) {
	for _, c := range s.Chunks {
		tokens := len(c.Lead) + c.Len()
		if s.IsEncoder() {
			tokens = c.Generate
		}
		bytes += 4 * int64(tokens) * int64(s.Model.Vocabulary().Len())
	}
	return bytes
}

// Begin implements [hook.Observer].
func (o *outputs) Begin(g *hook.Graph) error {
	last := g.Last()
	if last == nil || !last.Type.IsFloat() {
		return errors.New("the model's graph does not end in logits or embeddings")
	}
	if last.Batch().Phase == profile.PhaseEncoder && o.hasDecoder {
		return nil
	}
	last.Watch(func() error {
		for column := range last.Columns() {
			if err := o.take(last, column); err != nil {
				return err
			}
		}
		return nil
	})
	return nil
}

// End implements [hook.Observer].
func (*outputs) End(*hook.Graph) error { return nil }

func (o *outputs) take(n *hook.Node, column int) error {
	b := n.Batch()
	key := outputKey{b.Phase, profile.ChunkID{Prompt: b.Prompt, Chunk: b.Chunk}, b.Position + int32(column), b.Repeat}
	token := b.Tokens[min(column, len(b.Tokens)-1)]
	values := n.ResultColumn(column)
	if o.comparing {
		return o.compare(key, token, values)
	}
	o.saved[key] = savedOutput{token, o.size, len(values)}
	written, err := o.file.WriteAt(ggml.Raw(values), o.size)
	o.size += int64(written)
	if err != nil {
		return fmt.Errorf("cannot keep the original's logits for the proof: %w; make room, or give a shorter prompt",
			errors.Unwrap(err))
	}
	return nil
}

func (o *outputs) compare(key outputKey, token int32, got []float32) error {
	saved, found := o.saved[key]
	if key.Phase == profile.PhaseGenerated && (!found || saved.Token != token || o.diverged[key.ChunkID]) {
		o.diverged[key.ChunkID] = true // the logits that chose the token have been compared
		return nil
	}
	if !found || saved.Token != token || saved.Len != len(got) {
		return errors.New("the new file does not run the same tokens as the original")
	}
	want := make([]float32, saved.Len)
	if _, err := o.file.ReadAt(ggml.Raw(want), saved.Offset); err != nil {
		return fmt.Errorf("cannot read the original's logits back: %w", err)
	}
	if len(want) != o.vocabulary || key.Phase == profile.PhaseEncoder || key.Pooled {
		o.embeddings.Columns++
		o.noise.Add(measure.Between(got, want))
		o.embeddings.NMSE = o.noise.NMSE()
		return nil
	}
	ignoreUnusedTokens(want, got)
	o.logits.Add(measure.Place{Prompt: key.Prompt, Position: key.Position}, measure.Compare(want, got, -1))
	return nil
}

// ignoreUnusedTokens makes finite the -inf that some models give to tokens which they only read.
func ignoreUnusedTokens(want, got []float32) {
	for i, v := range want {
		if v < -math.MaxFloat32 && got[i] == v {
			want[i] = -math.MaxFloat32
			got[i] = -math.MaxFloat32
		}
	}
}
