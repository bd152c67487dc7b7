package chat

import (
	"slices"
	"strings"
)

// thoughtTags open and close reasoning. A template that cannot write reasoning itself
// still names the closing tag, to take it out of earlier turns.
var thoughtTags = [][2]string{
	{"<think>", "</think>"},
	{"<|channel>thought\n", "<channel|>"},
	{"<|START_THINKING|>", "<|END_THINKING|>"},
}

// renderOpen stops inside the last turn, so that the model would continue it.
func (c call) renderOpen(messages []Message) (string, error) {
	last := messages[len(messages)-1]
	earlier := slices.Clip(messages[:len(messages)-1])

	// Marks show where the template puts the two, and keep it from trimming them.
	marked := Message{Role: last.Role, Content: contentMark}
	if last.Role == "assistant" {
		marked.Reasoning = reasoningMark
	}
	text, err := c.render(append(earlier, marked), false)
	text, _, hasContent := strings.Cut(text, contentMark)
	before, between, hasReasoning := strings.Cut(text, reasoningMark)
	tags := slices.IndexFunc(thoughtTags, func(tags [2]string) bool { return c.has(tags[1]) })
	switch {
	case hasContent && hasReasoning:
	case tags >= 0 && last.Role == "assistant":
		before, err = c.render(earlier, true)
		before = withOpenThought(before, thoughtTags[tags])
		between = thoughtTags[tags][1]
	case hasContent:
		return text + last.Content, err
	default:
		text, err = c.render(earlier, true)
		return text + last.Content, err
	}
	if last.Content == "" && last.Reasoning != "" {
		return before + last.Reasoning, err
	}
	return before + last.Reasoning + between + last.Content, err
}

// withOpenThought ends text with the opening tag, in place of any empty thought.
func withOpenThought(text string, tags [2]string) string {
	at := strings.LastIndex(text, tags[0])
	if at >= 0 {
		rest := strings.TrimSpace(text[at+len(tags[0]):])
		if rest == "" || rest == tags[1] {
			text = text[:at]
		}
	}
	return text + tags[0]
}
