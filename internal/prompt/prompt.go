// Package prompt reads prompts in the forms that users have them: text files,
// standard input, folders and JSON Lines.
//
// A byte-order mark picks the encoding, which is otherwise UTF-8. CRLF becomes
// LF and one final newline is dropped, so a file gives the same tokens whichever
// editor saved it. Nothing else is changed: text that cannot be taken as it
// stands is an error that names the file and the line.
package prompt

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
)

// A Prompt is either Text, or Messages that still need the model's chat template.
type Prompt struct {
	// Name is the base name of the prompt's file, followed by ":LINE" for a
	// JSON Lines record. It is "stdin" for standard input and empty for a literal.
	Name     string
	Text     string
	Messages []Message
}

// A Message is one turn of a chat.
type Message struct {
	Role, Content string
}

// SHA256 identifies the prompt's content, in hex. For Text it is the hash of the
// text itself; for Messages, of each role and content followed by a NUL byte,
// which no prompt can hold.
func (p Prompt) SHA256() string {
	h := sha256.New()
	_, _ = io.WriteString(h, p.Text) // a hash never fails
	for _, m := range p.Messages {
		fmt.Fprintf(h, "%s\x00%s\x00", m.Role, m.Content)
	}
	return hex.EncodeToString(h.Sum(nil))
}

// WithMarkers returns the prompt with markers, which stand for images, ahead of its text
// or of its first user turn.
func (p Prompt) WithMarkers(markers string) Prompt {
	if len(p.Messages) == 0 {
		p.Text = markers + p.Text
		return p
	}
	p.Messages = slices.Clone(p.Messages)
	user := max(0, slices.IndexFunc(p.Messages, func(m Message) bool { return m.Role == "user" }))
	p.Messages[user].Content = markers + p.Messages[user].Content
	return p
}

// Literal makes a prompt of text from the command line, by the rules of a file.
func Literal(text string) (Prompt, error) {
	if len(text) > MaxBytes {
		return Prompt{}, fmt.Errorf("prompt -p: %w", errTooLarge)
	}
	text, err := decode([]byte(text))
	if err != nil {
		return Prompt{}, fmt.Errorf("prompt -p: %w", err)
	}
	return Prompt{Text: text}, nil
}
