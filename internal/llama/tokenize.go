//go:build cgo

package llama

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/rangeprof/rangeprof/internal/prompt"
)

// promptText returns the text that the tokenizer gets for a prompt. A chat has been
// through the template. To place images, pass it [prompt.Prompt.WithMarkers].
func (s *Session) promptText(p prompt.Prompt) (string, error) {
	if len(p.Messages) == 0 {
		return p.Text, nil
	}
	turns := make([][2]string, len(p.Messages))
	for i, m := range p.Messages {
		turns[i] = [2]string{m.Role, m.Content}
	}
	text, err := s.Model.Chat(turns, turns[len(turns)-1][0] != "assistant")
	if err != nil {
		return "", fmt.Errorf(`%s: %w; give the conversation as "text" instead`, cmp.Or(p.Name, "the prompt"), err)
	}
	return text, nil
}

func (s *Session) tokenize(p prompt.Prompt) ([]int32, error) {
	if !s.Model.Vocabulary().Tokenizes() {
		return nil, errors.New("the model has no tokenizer, so it cannot read a prompt")
	}
	text, err := s.promptText(p)
	if err != nil {
		return nil, err
	}
	tokens := s.Model.Vocabulary().Tokenize(text)
	if len(tokens) == 0 {
		return nil, fmt.Errorf("%s: the model's tokenizer gives no tokens for it", cmp.Or(p.Name, "the prompt"))
	}
	return tokens, nil
}
