package synth

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// The vocabulary is SentencePiece's kind: special tokens, a token for each
// byte, and every prefix of a few words, each led by a space. No other piece
// can come of a merge, so llama.cpp's merging amounts to taking the longest
// match, whatever the scores.

// MinVocabulary is the smallest vocabulary that a Spec can have. Ids that the
// tokenizer has no use for are filler, which no text gives.
const MinVocabulary = 512

// The ids of the tokens that begin and end a text.
const (
	BOS int32 = 1
	EOS int32 = 2
)

const (
	spaceMark = "▁" // how SentencePiece spells a space
	words     = DemoPrompt + " a of in on at for by with from as or be was are this that we" +
		" you cat dog fox quick brown hello world"
)

// The ids of enum llama_token_type.
const (
	tokenNormal  int32 = 1
	tokenUnknown int32 = 2
	tokenControl int32 = 3
	tokenByte    int32 = 6
)

var specials = []string{"<unk>", BOS: "<s>", EOS: "</s>", "<|im_start|>", "<|im_end|>"}

type vocabulary struct {
	pieces  []string // by id, as the file spells them
	types   []int32
	ids     map[string]int32 // by text, for all but the bytes
	longest int              // of those texts, in bytes
}

var baseVocabulary = sync.OnceValue(func() *vocabulary {
	v := &vocabulary{ids: map[string]int32{}}
	for _, text := range specials {
		v.add(text, tokenControl)
	}
	v.types[0] = tokenUnknown
	for b := range 256 {
		v.pieces = append(v.pieces, fmt.Sprintf("<0x%02X>", b))
		v.types = append(v.types, tokenByte)
	}
	for word := range strings.FieldsSeq(words) {
		word = strings.TrimRight(word, ",.")
		for n := range len(word) + 1 {
			v.add(" "+word[:n], tokenNormal)
		}
	}
	return v
})

func (v *vocabulary) add(text string, tokenType int32) {
	if _, ok := v.ids[text]; ok {
		return
	}
	v.ids[text] = int32(len(v.pieces))
	v.longest = max(v.longest, len(text))
	v.pieces = append(v.pieces, strings.ReplaceAll(text, " ", spaceMark))
	v.types = append(v.types, tokenType)
}

// next returns the first token of text, and its length in bytes.
func (v *vocabulary) next(text string) (id int32, length int) {
	for n := min(len(text), v.longest); n > 0; n-- {
		if id, ok := v.ids[text[:n]]; ok {
			return id, n
		}
	}
	return int32(len(specials)) + int32(text[0]), 1
}

// Tokenize returns the tokens that llama.cpp makes of UTF-8 text when it adds
// BOS and parses special tokens. A word that the vocabulary lacks, or that no
// space leads, takes about a token a byte.
func (Spec) Tokenize(text string) []int32 {
	tokens := []int32{BOS}
	for text = strings.ReplaceAll(text, spaceMark, " "); text != ""; {
		id, length := baseVocabulary().next(text)
		tokens = append(tokens, id)
		text = text[length:]
	}
	return tokens
}

// Text returns what llama.cpp prints for tokens.
func (s Spec) Text(tokens []int32) string {
	pieces, types := s.pieces()
	var text strings.Builder
	for _, token := range tokens {
		if types[token] == tokenByte {
			text.WriteByte(byte(int(token) - len(specials)))
		} else {
			text.WriteString(strings.ReplaceAll(pieces[token], spaceMark, " "))
		}
	}
	return text.String()
}

func (s Spec) pieces() (pieces []string, types []int32) {
	pieces = slices.Clone(baseVocabulary().pieces)
	types = slices.Clone(baseVocabulary().types)
	for id := len(pieces); id < s.Vocabulary; id++ {
		pieces = append(pieces, fmt.Sprintf("[filler%d]", id))
		types = append(types, tokenNormal)
	}
	return pieces, types
}

func (s Spec) tokenizerMetadata() []gguf.Entry {
	pieces, types := s.pieces()
	entries := []gguf.Entry{
		{Key: "tokenizer.ggml.model", Value: "llama"},
		{Key: "tokenizer.ggml.tokens", Value: pieces},
		{Key: "tokenizer.ggml.token_type", Value: types},
		{Key: "tokenizer.ggml.scores", Value: make([]float32, len(pieces))},
		{Key: "tokenizer.ggml.bos_token_id", Value: uint32(BOS)},
		{Key: "tokenizer.ggml.eos_token_id", Value: uint32(EOS)},
		{Key: "tokenizer.ggml.add_bos_token", Value: true},
		{Key: "tokenizer.ggml.add_space_prefix", Value: false},
	}
	if s.ChatTemplate != "" {
		entries = append(entries, gguf.Entry{Key: "tokenizer.chat_template", Value: s.ChatTemplate})
	}
	return entries
}
