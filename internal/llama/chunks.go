//go:build cgo

package llama

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/profile"
)

// decoderTokens is how many tokens an encoder-decoder generates by default.
// Its decoder sees nothing of the prompt, so without some it would go unseen.
const decoderTokens = 64

// A Chunk is a part of a prompt that fits the context and starts from an empty cache.
type Chunk struct {
	Prompt, Index int32
	Position      int32 // in the prompt, of Tokens[0]
	Tokens        []int32
	// Lead holds the BOS that is run before a chunk from the middle of a prompt.
	// Models that were trained with one misbehave without it. Its columns are
	// those of the prompt's own BOS, so they are not recorded again.
	Lead []int32
	// Generate is the most tokens that are generated after the chunk.
	Generate int
	// marked is the text of a chunk that has images, with their markers. Their Tokens are None.
	marked string

	// For a chunk that runs again, recorded counts its tokens that are not recorded again,
	// and generated has those among them that it generated.
	recorded  int
	generated []int32
	foreign   bool // see hook.Sequence
}

// ID names the chunk.
func (c Chunk) ID() profile.ChunkID { return profile.ChunkID{Prompt: c.Prompt, Chunk: c.Index} }

// Len returns how many of the chunk's tokens are recorded, unless generation
// ends early.
func (c Chunk) Len() int { return len(c.Tokens) + c.Generate }

func (c Chunk) generates() bool { return c.Generate > 0 }

// planChunks cuts the prompts into chunks. By default a prompt runs whole if it can, since
// what grows with the context overflows only at its end. A longer text is a corpus.
func (s *Session) planChunks(prompts []prompt.Prompt) error {
	generate := max(0, s.options.Generate) // UntilEnd is given what is left
	encoderDecoder := s.Model.HasEncoder() && s.Model.HasDecoder()
	chunkLen := s.Settings.Context
	wholeLen := chunkLen
	if s.options.Context == 0 {
		wholeLen = max(chunkLen, min(s.Model.TrainedContext(), maxWholePrompt))
	}
	reserved := generate // of the context, for what is generated
	switch {
	case encoderDecoder:
		generate = min(cmp.Or(generate, decoderTokens), chunkLen)
		reserved = 0
	case generate > 0 && s.IsEncoder():
		return errors.New("-n: this model is an encoder, and cannot generate tokens")
	}
	for i, p := range prompts {
		left := s.options.MaxChunks - len(s.Chunks)
		limit := 0
		if s.options.MaxChunks > 0 {
			if left == 0 {
				s.Settings.FirstChunks = len(s.Chunks)
				break
			}
			limit = max(wholeLen, left*chunkLen) + 1 // one more shows that the prompt goes on
		}
		tokens, err := s.tokenize(p, limit)
		if err != nil {
			return err
		}
		size := len(tokens)
		generated := generate
		switch {
		case size+reserved <= wholeLen, size <= wholeLen && s.options.Context == 0:
			s.Settings.Context = max(s.Settings.Context, size+reserved)
		case size < chunkLen: // as in llama.cpp, generation ends where the context does
			generated = chunkLen - size
		case reserved >= chunkLen:
			return fmt.Errorf("-n %d leaves no room for a prompt in a context of %d tokens; raise -c",
				generate, chunkLen)
		default:
			size = chunkLen - reserved
			s.Settings.CutAt = chunkLen
		}
		var lead []int32
		if tokens[0] == s.Model.Vocabulary().BOS() && !s.IsEncoder() && !s.options.NoLead {
			lead = tokens[:1]
		}
		chunks := splitPrompt(i, tokens, size, lead)
		if chunks[len(chunks)-1].Lead != nil {
			s.Settings.RepeatsBOS = true
		}
		if limit > 0 && len(chunks) > left {
			tokens = tokens[:chunks[left].Position]
			chunks = chunks[:left]
			s.Settings.FirstChunks = s.options.MaxChunks
		}
		for j := range chunks {
			if encoderDecoder || j == len(chunks)-1 {
				chunks[j].Generate = generated
			}
		}
		s.Chunks = append(s.Chunks, chunks...)
		s.addPrompt(p, tokens)
	}
	return s.checkPositions()
}

// checkPositions refuses a chunk that is longer than a table of learned positions.
// Past its end the CPU aborts, and a GPU reads out of bounds.
func (s *Session) checkPositions() error {
	table, learned := s.Files.Tensor("position_embd.weight")
	longest := s.longestChunk()
	if learned && len(table.Shape) == 2 && int64(longest) > table.Shape[1] {
		return fmt.Errorf("-c %d makes a chunk of %d tokens, and this model has only %d positions; "+
			"give -c %[3]d or less", s.Settings.Context, longest, table.Shape[1])
	}
	return nil
}

// longestChunk returns the most tokens that a chunk puts in the context.
func (s *Session) longestChunk() (tokens int) {
	for _, c := range s.Chunks {
		tokens = max(tokens, len(c.Lead)+c.Len())
	}
	return tokens
}

// splitPrompt cuts a prompt into chunks of at most size tokens, with their lead.
func splitPrompt(index int, tokens []int32, size int, lead []int32) []Chunk {
	var chunks []Chunk
	for at := 0; at < len(tokens); {
		c := Chunk{Prompt: int32(index), Index: int32(len(chunks)), Position: int32(at)}
		if at > 0 && size > len(lead) {
			c.Lead = lead
		}
		c.Tokens = tokens[at:min(len(tokens), at+size-len(c.Lead))]
		chunks = append(chunks, c)
		at += len(c.Tokens)
	}
	return chunks
}
