//go:build cgo

package llama

import (
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/profile"
)

// A batcher runs a pack: it fills each batch from its sequences, and feeds their likeliest tokens back.
type batcher struct {
	*Session
	pass      Pass
	sequences []sequence
	batch     hook.Batch // the one that is being filled
}

// A sequence is a chunk that is running.
type sequence struct {
	Chunk
	start, position int32 // of the first token in its context, and of its next one
	left            int   // tokens that it may yet generate
	next            int32 // the token that its logits chose, or None if its text has ended
}

func (s *Session) newBatcher(pack Pack, p Pass, repeat bool) *batcher {
	b := &batcher{Session: s, pass: p}
	b.batch = hook.Batch{Phase: profile.PhasePrompt, Prompt: pack[0].Prompt, Chunk: pack[0].Index, Repeat: repeat}
	if s.IsEncoder() {
		b.batch.Phase = profile.PhaseEncoder
	}
	for _, c := range pack {
		start := c.Position - int32(len(c.Lead))
		b.sequences = append(b.sequences, sequence{Chunk: c, start: start, position: start, left: c.Generate})
	}
	return b
}

func (s *Session) run(pack Pack, p Pass, repeat bool) error {
	s.context.ClearMemory()
	b := s.newBatcher(pack, p, repeat)
	if pack[0].marked != "" {
		return b.runWithImages()
	}
	if err := b.runPrompts(); err != nil {
		return err
	}
	return b.generate()
}

// runPrompts splits no chunk that fits a batch.
func (b *batcher) runPrompts() error {
	ubatch := b.Settings.Ubatch
	for id, q := range b.sequences {
		tokens := slices.Concat(q.Lead, q.Tokens)
		if !b.IsEncoder() && !b.context.HasMemory() && len(tokens) > ubatch {
			return fmt.Errorf("this model has no cache, so a chunk must run as one batch; give -ub %d", len(tokens))
		}
		skip := len(q.Lead) + q.recorded
		for part := range slices.Chunk(tokens, ubatch) {
			if len(b.batch.Tokens)+len(part) > ubatch {
				if err := b.runBatch(); err != nil {
					return err
				}
			}
			b.add(id, part, min(max(0, skip), len(part)))
			skip -= len(part)
		}
	}
	return b.runBatch()
}

// add puts a sequence's next tokens into the batch.
func (b *batcher) add(id int, tokens []int32, skip int) {
	q := &b.sequences[id]
	if q.foreign {
		skip = len(tokens)
	}
	b.batch.Sequences = append(b.batch.Sequences, hook.Sequence{
		ChunkID: q.ID(), ID: int32(id), Position: q.position, Start: q.start,
		First: len(b.batch.Tokens), Len: len(tokens), Skip: skip, Foreign: q.foreign,
	})
	b.batch.Tokens = append(b.batch.Tokens, tokens...)
	q.position += int32(len(tokens))
}

// runBatch runs the batch and empties it. A sequence that is due to generate chooses its next token.
func (b *batcher) runBatch() error {
	batch := b.batch
	b.batch.Tokens = nil
	b.batch.Sequences = nil
	choosers := slices.DeleteFunc(slices.Clone(batch.Sequences), func(part hook.Sequence) bool {
		q := &b.sequences[part.ID]
		inPrompt := part.Position+int32(part.Len) < q.Position+int32(len(q.Tokens))
		return q.left == 0 || inPrompt || batch.Phase == profile.PhaseEncoder
	})
	if len(b.sequences) == 1 {
		batch.Position = batch.Sequences[0].Position
		batch.Skip = batch.Sequences[0].Skip
		batch.Sequences = nil
	}
	if err := b.step(batch, b.pass, len(choosers) > 0); err != nil {
		return err
	}
	for _, part := range choosers {
		if err := b.choose(&b.sequences[part.ID], part.First+part.Len-1); err != nil {
			return err
		}
	}
	return nil
}

// choose takes a sequence's next token from the logits of the batch's i'th.
func (b *batcher) choose(q *sequence, i int) (err error) {
	q.next, err = greedy(b.Logits(i))
	if err == nil && (q.next < 0 || b.Model.Vocabulary().Ends(q.next)) {
		q.next = profile.None
	}
	return err
}

// generate runs one token of each sequence at a time, until each has its number or its text ends.
func (b *batcher) generate() error {
	b.batch.Phase = profile.PhaseGenerated
	if b.Model.HasEncoder() {
		b.sequences[0].next = b.Model.DecoderStart()
	}
	for step := 0; ; step++ {
		for id := range b.sequences {
			q := &b.sequences[id]
			switch {
			case step < len(q.generated):
				b.add(id, q.generated[step:][:1], 1)
			case q.left > 0 && q.next != profile.None:
				b.add(id, []int32{q.next}, 0)
			default:
				continue
			}
			q.left--
		}
		if b.batch.Tokens == nil {
			return nil
		}
		if b.Model.HasEncoder() {
			b.batch.Encoded = b.encoded(step)
		}
		if err := b.runBatch(); err != nil {
			return err
		}
	}
}

// encoded returns the encoder's batch, for a step of its decoder. Every step computes cross-attention's
// K and V again, and once is enough to record.
func (b *batcher) encoded(step int) *hook.Batch {
	c := b.sequences[0].Chunk
	encoded := &hook.Batch{
		Phase: profile.PhaseEncoder, Prompt: c.Prompt, Chunk: c.Index, Position: c.Position, Tokens: c.Tokens,
		Repeat: b.batch.Repeat,
	}
	if step > 0 || len(c.generated) > 0 {
		encoded.Skip = len(c.Tokens)
	}
	return encoded
}
