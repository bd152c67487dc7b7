package prompt

import (
	_ "embed"
	"strings"
	"time"
)

// builtInVersion goes up with any change to the built-in text, or to how a model completes
// it, since profiles of two versions cannot be compared column by column.
const builtInVersion = 1

//go:embed builtin.jsonl
var builtInSource string

// SpecialTokens stands for the model's special tokens, in the built-in text.
const SpecialTokens = "[special tokens]"

// builtInDate keeps a template's date from making the built-in text differ from day to day.
var builtInDate = time.Date(2025, time.July, 26, 12, 0, 0, 0, time.UTC)

// BuiltIn returns the text that is profiled when no prompt is given. It is several
// prompts because many models have their largest values at a first token, whichever it is.
func BuiltIn() (prompts []Prompt) {
	for p, err := range jsonPrompts("", builtInSource) {
		if err != nil {
			panic(err) // a test reads it
		}
		p.Name = ""
		p.BuiltIn = builtInVersion
		p.Request.Now = builtInDate
		prompts = append(prompts, p)
	}
	return prompts
}

// Transcript returns a chat as plain text, for a model that has no template.
func (p Prompt) Transcript() string {
	var text strings.Builder
	for _, m := range p.Messages {
		text.WriteString(m.Role + ": " + m.Content + "\n")
	}
	return text.String() + "assistant:"
}
