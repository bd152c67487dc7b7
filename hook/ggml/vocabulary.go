//go:build cgo

package ggml

import "unsafe"

// A Vocabulary is a model's tokenizer.
type Vocabulary uintptr

// Vocabulary returns the model's tokenizer.
func (m Model) Vocabulary() Vocabulary { return Vocabulary(llama.modelVocabulary.call(uintptr(m))) }

// Tokenizes reports whether there is a tokenizer. Some models have only ids.
func (v Vocabulary) Tokenizes() bool { return llama.vocabularyKind.call(uintptr(v)).int() != 0 }

// Len returns the number of tokens.
func (v Vocabulary) Len() int { return llama.vocabularyLen.call(uintptr(v)).int() }

// BOS returns the token that begins a sequence, or -1.
func (v Vocabulary) BOS() int32 { return int32(llama.bos.call(uintptr(v)).int()) }

// EOS returns the token that ends a sequence, or -1.
func (v Vocabulary) EOS() int32 { return int32(llama.eos.call(uintptr(v)).int()) }

// AddsBOS reports whether Tokenize puts BOS before a text.
func (v Vocabulary) AddsBOS() bool { return llama.addsBOS.call(uintptr(v)).bool() }

// AddsEOS reports whether Tokenize puts EOS after a text.
func (v Vocabulary) AddsEOS() bool { return llama.addsEOS.call(uintptr(v)).bool() }

// IsSpecial reports whether Tokenize finds the token by its whole text, before any other.
func (v Vocabulary) IsSpecial(token int32) bool {
	const unknown, control, userDefined = 1 << 0, 1 << 3, 1 << 4 // of enum llama_token_attr
	return llama.tokenAttributes.call(uintptr(v), uintptr(token)).int()&(unknown|control|userDefined) != 0
}

// Ends reports whether generation stops at the token.
func (v Vocabulary) Ends(token int32) bool {
	return llama.endsText.call(uintptr(v), uintptr(token)).bool()
}

// Tokenize parses special tokens in text, and adds those that the model wants
// around it.
func (v Vocabulary) Tokenize(text string) []int32 { return v.tokenize(text, true) }

// TokenizePlain is Tokenize for a text in which a control token's name is only text.
func (v Vocabulary) TokenizePlain(text string) []int32 { return v.tokenize(text, false) }

func (v Vocabulary) tokenize(text string, parseSpecial bool) []int32 {
	// A token is at least a byte, but a tokenizer may add some or normalize
	// the text into more. A negative count says how many there are.
	tokens := make([]int32, len(text)+8)
	for {
		n := llama.tokenize.call(uintptr(v), uintptr(cString(text)), uintptr(len(text)),
			uintptr(unsafe.Pointer(&tokens[0])), uintptr(len(tokens)), flag(true), flag(parseSpecial)).int()
		if n >= 0 {
			return append([]int32(nil), tokens[:n]...)
		}
		tokens = make([]int32, -n)
	}
}

// Text returns the token's bytes, which need not be whole characters.
func (v Vocabulary) Text(token int32) string {
	text := make([]byte, 64)
	for {
		n := llama.tokenText.call(uintptr(v), uintptr(token),
			uintptr(unsafe.Pointer(&text[0])), uintptr(len(text)), 0, flag(true)).int()
		if n >= 0 {
			return string(text[:n])
		}
		text = make([]byte, -n)
	}
}
