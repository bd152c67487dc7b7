//go:build cgo

package llama

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/prompt"
)

// A Chunk is a part of a prompt that fits the context and starts afresh.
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
}

// Len returns how many of the chunk's tokens are recorded, unless generation
// ends early.
func (c Chunk) Len() int { return len(c.Tokens) + c.Generate }

// cut cuts a prompt into chunks of at most size tokens, with their lead.
func cut(index int, tokens []int32, size int, lead []int32) []Chunk {
	var chunks []Chunk
	for at := 0; at < len(tokens); {
		c := Chunk{Prompt: int32(index), Index: int32(len(chunks)), Position: int32(at)}
		if at > 0 && size > len(lead) {
			c.Lead = lead
		}
		c.Tokens = tokens[at:min(len(tokens), at+size-len(c.Lead))]
		chunks, at = append(chunks, c), at+len(c.Tokens)
	}
	return chunks
}

func tokenize(model ggml.Model, p prompt.Prompt) ([]int32, error) {
	text, name := p.Text, cmp.Or(p.Name, "the prompt")
	if !model.Vocabulary().Tokenizes() {
		return nil, errors.New("the model has no tokenizer, so it cannot read a prompt")
	}
	if len(p.Messages) > 0 {
		turns := make([][2]string, len(p.Messages))
		for i, m := range p.Messages {
			turns[i] = [2]string{m.Role, m.Content}
		}
		var err error
		if text, err = model.Chat(turns, turns[len(turns)-1][0] != "assistant"); err != nil {
			return nil, fmt.Errorf(`%s: %w; give the conversation as "text" instead`, name, err)
		}
	}
	tokens := model.Vocabulary().Tokenize(text)
	if len(tokens) == 0 {
		return nil, fmt.Errorf("%s: the model's tokenizer makes no tokens of it", name)
	}
	return tokens, nil
}
