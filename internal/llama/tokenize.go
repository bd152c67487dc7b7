//go:build cgo

package llama

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/chat"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/prompt"
)

// promptText returns the text that the tokenizer gets for a prompt. A chat has been
// through the template, and there is no BOS where the tokenizer adds one. To place
// images, pass it [prompt.Prompt.WithMarkers].
func (s *Session) promptText(p prompt.Prompt) (text string, err error) {
	v := s.Model.Vocabulary()
	if !v.Tokenizes() {
		return "", errors.New("the model has no tokenizer, so it cannot read a prompt")
	}
	text = p.Text
	if len(p.Messages) > 0 {
		text, err = s.chatText(p)
	}
	if p.BuiltIn > 0 && strings.Contains(text, prompt.SpecialTokens) {
		text = strings.Replace(text, prompt.SpecialTokens, strings.Join(specialTokens(v), " and "), 1)
	}
	if v.AddsBOS() && !p.NoSpecial {
		text = strings.TrimPrefix(text, tokenText(v, v.BOS()))
	}
	return text, err
}

func (s *Session) chatText(p prompt.Prompt) (string, error) {
	v := s.Model.Vocabulary()
	if s.chats == nil {
		model := chat.Model{BOS: tokenText(v, v.BOS()), EOS: tokenText(v, v.EOS())}
		model.Template, _ = s.Files.Text("tokenizer.chat_template")
		model.ToolTemplate, _ = s.Files.Text("tokenizer.chat_template.tool_use")
		s.chats = chat.NewRenderer(model, s.options.Chat)
	}
	// Go cannot recover from one allocation that is larger than the memory.
	defer child.Blame("the chat template, which --chat-template-file can replace,")()
	text, err := s.chats.Render(p.Messages, p.Request)
	switch {
	case errors.Is(err, chat.ErrNoTemplate) && p.BuiltIn > 0:
		return p.Transcript(), nil
	case errors.Is(err, chat.ErrNoTemplate):
		return "", fmt.Errorf("%s: %w; give one with --chat-template-file, or --chat-template chatml "+
			"as llama-server assumes, or give the chat as plain text", p.Label(), err)
	case err != nil:
		return "", fmt.Errorf("%s: %w; give another template with --chat-template-file, or plain text with --prompt",
			p.Label(), err)
	case v.AddsEOS():
		return strings.TrimSuffix(text, tokenText(v, v.EOS())), nil
	}
	return text, nil
}

// tokenText is empty for a token that the model lacks.
func tokenText(v ggml.Vocabulary, token int32) string {
	if token < 0 {
		return ""
	}
	return v.Text(token)
}

var digits = regexp.MustCompile(`\d+`)

// specialTokens returns the text of some of a model's special tokens. Of those that differ
// only in a number, such as the hundreds that are reserved, it takes the first.
func specialTokens(v ggml.Vocabulary) (texts []string) {
	const most = 128
	seen := map[string]bool{}
	for token := range int32(v.Len()) {
		if !v.IsSpecial(token) || len(texts) == most {
			continue
		}
		text := v.Text(token)
		family := digits.ReplaceAllString(text, "0")
		if !seen[family] && strings.TrimSpace(text) != "" {
			texts = append(texts, text)
		}
		seen[family] = true
	}
	return texts
}

// tokenize returns a prompt's tokens. If limit is not 0, it returns at most that many, and
// reads little more of the text than they need.
func (s *Session) tokenize(p prompt.Prompt, limit int) ([]int32, error) {
	text, err := s.promptText(p)
	if err != nil {
		return nil, err
	}
	split := s.Model.Vocabulary().Tokenize
	if p.NoSpecial {
		split = s.Model.Vocabulary().TokenizePlain
	}
	// The last tokens of a part of the text are not those of the whole, so it needs some to spare.
	const spare, bytesPerToken = 1024, 4
	for size := (limit + spare) * bytesPerToken; limit > 0; size *= 2 {
		for size < len(text) && !utf8.RuneStart(text[size]) {
			size++
		}
		if size >= len(text) {
			break
		}
		if tokens := split(text[:size]); len(tokens) > limit+spare {
			return tokens[:limit], nil
		}
	}
	tokens := split(text)
	switch {
	case p.Cut && len(tokens) <= limit+spare:
		return nil, fmt.Errorf("%s: --chunks %d goes past the limit of %d MiB of prompts; give fewer",
			p.Label(), s.options.MaxChunks, prompt.MaxBytes>>20)
	case len(tokens) == 0:
		return nil, fmt.Errorf("%s: the model's tokenizer gives no tokens for it", p.Label())
	case limit > 0:
		return tokens[:min(len(tokens), limit)], nil
	}
	return tokens, nil
}

// addPrompt notes the tokens of the next prompt that will run.
func (s *Session) addPrompt(p prompt.Prompt, tokens []int32) {
	var hash string
	if len(p.Messages) > 0 {
		data, _ := binary.Append(nil, binary.LittleEndian, tokens) // it fails only for a type of no fixed size
		hash = fmt.Sprintf("%x", sha256.Sum256(data))
	}
	s.PromptTokens = append(s.PromptTokens, len(tokens))
	s.ChatHashes = append(s.ChatHashes, hash)
}
