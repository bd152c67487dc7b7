//go:build cgo

package llama

import (
	"fmt"

	"github.com/rangeprof/rangeprof/hook/ggml"
)

// runWithImages encodes all of a chunk's slices, and then runs the model. So the sites are
// met in the order that values go through them.
func (b *batcher) runWithImages() error {
	s := b.Session
	c := &b.sequences[0]
	whole := s.wholeBatch()
	if s.Settings.Ubatch < whole {
		return fmt.Errorf("this model takes an image's %d tokens as one batch; give -b %[1]d -ub %[1]d", whole)
	}
	parts, free, err := s.encoder.Tokenize(c.marked)
	if err != nil {
		return err
	}
	defer free()
	embeddings, err := s.encodeSlices(c.Chunk, parts, b.pass, b.batch.Repeat)
	if err != nil {
		return err
	}
	batch := b.batch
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
			if err := s.stepInput(batch, in, b.pass, last && c.Generate > 0); err != nil {
				return err
			}
		}
		if part.NonCausal {
			s.context.SetCausal(true)
		}
		start += part.Len
		s.encoder.lag += int32(part.Len - part.Span)
	}
	if c.Generate == 0 {
		return nil
	}
	c.position = int32(len(c.Tokens))
	if err := b.choose(c, len(batch.Tokens)-1); err != nil {
		return err
	}
	return b.generate()
}

// encodeSlices returns the model's input for each part that is a slice.
func (s *Session) encodeSlices(c Chunk, parts []ggml.Part, p Pass, repeat bool) (map[int]ggml.Input, error) {
	inputs := map[int]ggml.Input{}
	watched := p.Hook != nil && len(p.Observers) > 0 && !repeat
	var inPrompt, inCache int32
	for i, part := range parts {
		if part.Tokens == nil {
			if watched {
				s.encoder.hook.Begin(p.Hook, c.ID(), inPrompt, p.Observers...)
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
