//go:build cgo

package llama

import (
	"fmt"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/profile"
)

// runWithImages encodes all of a chunk's slices, and then runs the model. So the sites are
// met in the order that values go through them.
func (s *Session) runWithImages(c Chunk, p Pass, repeat bool) error {
	whole := s.wholeBatch()
	if s.Settings.Ubatch < whole {
		return fmt.Errorf("this model takes an image's %d tokens as one batch; give -b %[1]d -ub %[1]d", whole)
	}
	parts, free, err := s.encoder.Tokenize(c.marked)
	if err != nil {
		return err
	}
	defer free()
	embeddings, err := s.encodeSlices(c, parts, p, repeat)
	if err != nil {
		return err
	}
	batch := hook.Batch{Phase: profile.PhasePrompt, Prompt: c.Prompt, Chunk: c.Index, Repeat: repeat}
	start := 0
	s.encoder.lag = 0
	for i, part := range parts {
		if part.NonCausal {
			s.context.SetCausal(false)
		}
		for at := 0; at < part.Len; at += len(batch.Tokens) {
			batch.Position = int32(start + at)
			batch.Tokens = c.Tokens[start+at:][:min(part.Len-at, s.Settings.Ubatch)]
			in := s.inputOf(batch)
			if part.Tokens == nil {
				in = embeddings[i].Rows(at, len(batch.Tokens))
			}
			last := start+at+len(batch.Tokens) == len(c.Tokens)
			if err := s.stepInput(batch, in, p, last && c.Generate > 0); err != nil {
				return err
			}
		}
		if part.NonCausal {
			s.context.SetCausal(true)
		}
		start += part.Len
		s.encoder.lag += int32(part.Len - part.Span)
	}
	return s.generate(c.Generate, batch, p)
}

// encodeSlices returns the model's input for each part that is a slice.
func (s *Session) encodeSlices(c Chunk, parts []ggml.Part, p Pass, repeat bool) (map[int]ggml.Input, error) {
	inputs := map[int]ggml.Input{}
	watched := p.Hook != nil && len(p.Observers) > 0 && !repeat
	id := profile.ChunkID{Prompt: c.Prompt, Chunk: c.Index}
	var inPrompt, inCache int32
	for i, part := range parts {
		if part.Tokens == nil {
			if watched {
				s.encoder.hook.Begin(p.Hook, id, inPrompt, p.Observers...)
			}
			in, err := s.encoder.Encode(part, inCache)
			if watched && err == nil {
				err = s.encoder.hook.End()
			}
			if err != nil {
				return nil, err
			}
			inputs[i] = in
		}
		inPrompt += int32(part.Len)
		inCache += int32(part.Span)
	}
	return inputs, nil
}

// inputOf returns a batch of tokens as the model's input.
func (s *Session) inputOf(b hook.Batch) ggml.Input {
	in := ggml.Input{Tokens: b.Tokens}
	if s.encoder != nil { // with M-RoPE, the cache's last position does not tell where an image ends
		in.Positions = ggml.Consecutive(b.Position-s.encoder.lag, len(b.Tokens))
	}
	return in
}
