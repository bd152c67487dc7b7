//go:build cgo

package llama

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/prompt"
)

func tokenize(model ggml.Model, p prompt.Prompt) ([]int32, error) {
	text := p.Text
	name := cmp.Or(p.Name, "the prompt")
	if !model.Vocabulary().Tokenizes() {
		return nil, errors.New("the model has no tokenizer, so it cannot read a prompt")
	}
	if len(p.Messages) > 0 {
		turns := make([][2]string, len(p.Messages))
		for i, m := range p.Messages {
			turns[i] = [2]string{m.Role, m.Content}
		}
		assistantIsNext := turns[len(turns)-1][0] != "assistant"
		var err error
		text, err = model.Chat(turns, assistantIsNext)
		if err != nil {
			return nil, fmt.Errorf(`%s: %w; give the conversation as "text" instead`, name, err)
		}
	}
	tokens := model.Vocabulary().Tokenize(text)
	if len(tokens) == 0 {
		return nil, fmt.Errorf("%s: the model's tokenizer gives no tokens for it", name)
	}
	return tokens, nil
}
