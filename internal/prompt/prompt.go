// Package prompt reads prompts in the forms that users have them: text files,
// standard input, folders, JSON and JSON Lines. It also has the built-in text.
//
// A byte-order mark picks the encoding, which is otherwise UTF-8. CRLF becomes
// LF and one final newline is dropped, so a file gives the same tokens whichever
// editor saved it. Nothing else is changed: text that cannot be taken as it
// stands is an error that names the file and the line.
package prompt

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/rangeprof/rangeprof/internal/chat"
	"github.com/rangeprof/rangeprof/profile"
)

// A Prompt is either Text, or Messages that still need the model's chat template.
type Prompt struct {
	// Name is the base name of the prompt's file, followed by ":LINE" for a
	// JSON record. It is "stdin" for standard input and empty for a literal.
	Name     string
	Text     string
	Messages []Message
	Request  chat.Request // what else goes through the template

	// NoSpecial says that Text is not searched for special tokens.
	NoSpecial bool
	// Cut says that the input goes on, past what was read.
	Cut bool
	// BuiltIn is the version of the built-in text, if this is a part of that.
	BuiltIn int
}

// A Message is one turn of a chat.
type Message = chat.Message

// SHA256 identifies the prompt's content, in hex. For Text it is the hash of the
// text itself; for Messages, of each role and content followed by a NUL byte,
// which no prompt can hold. Reasoning, tool calls and tools add to it where they occur.
func (p Prompt) SHA256() string {
	h := sha256.New()
	_, _ = io.WriteString(h, p.Text) // a hash never fails
	for _, m := range p.Messages {
		fmt.Fprintf(h, "%s\x00%s\x00", m.Role, m.Content)
		if m.Reasoning != "" || len(m.ToolCalls) > 0 {
			fmt.Fprintf(h, "\x00%q%q\x00", m.Reasoning, m.ToolCalls)
		}
	}
	for _, tool := range p.Request.Tools {
		fmt.Fprintf(h, "\x00%q\x00", tool)
	}
	return hex.EncodeToString(h.Sum(nil))
}

// Describe returns what a profile keeps of prompts before they are tokenized.
func Describe(prompts []Prompt, withNames bool) []profile.Prompt {
	described := make([]profile.Prompt, len(prompts))
	for i, p := range prompts {
		described[i] = profile.Prompt{SHA256: p.SHA256(), BuiltIn: p.BuiltIn}
		if withNames {
			described[i].Name = p.Name
		}
	}
	return described
}

// Label names the prompt in an error.
func (p Prompt) Label() string {
	if p.BuiltIn > 0 {
		return "the built-in text"
	}
	return cmp.Or(p.Name, "the prompt")
}

// Changes are what llama.cpp's flags do to every prompt.
type Changes struct {
	Escape bool   // read backslash escapes in a text
	Chat   bool   // make a text the user's turn
	System string // the first turn of a chat

	NoSpecial bool // see [Prompt]
}

// Apply changes the prompt. The built-in text has its own chats, so its texts stay.
func (c Changes) Apply(p *Prompt) (err error) {
	if p.Text != "" && p.BuiltIn == 0 {
		if c.Escape {
			p.Text, err = unescape(p.Text)
		}
		p.NoSpecial = c.NoSpecial
		if c.Chat {
			p.Messages = []Message{{Role: "user", Content: p.Text}}
			p.Text = ""
		}
	}
	if err == nil && c.System != "" && len(p.Messages) > 0 {
		err = p.addSystem(Message{Role: "system", Content: c.System})
	}
	if err != nil {
		return fmt.Errorf("%s: %w", p.Label(), err)
	}
	return nil
}

// addSystem puts a system turn first, unless the chat starts with that very one.
func (p *Prompt) addSystem(system Message) error {
	switch first := p.Messages[0]; {
	case first.Role != "system" && first.Role != "developer":
		p.Messages = slices.Concat([]Message{system}, p.Messages)
	case first.Content != system.Content:
		return errors.New("the chat has another system prompt already; keep one of the two")
	}
	return nil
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
	p.Messages[user].Parts = nil // llama-server joins them too, where there is an image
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
