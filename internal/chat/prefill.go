package chat

import (
	"slices"
	"strings"
)

// A thought is what stands before and after reasoning.
type thought struct{ opening, closing string }

var plainThought = thought{"<think>", "</think>"}

// knownThoughts are for a template that cannot write reasoning itself. It still names
// the closing tag, to take reasoning out of earlier turns.
var knownThoughts = []thought{
	plainThought,
	{"<|channel>thought\n", "<channel|>"},
	{"<|START_THINKING|>", "<|END_THINKING|>"},
}

// familyThought returns what llama-server writes in an open turn for some families of
// templates, whatever the template would write in a closed one.
func (t *template) familyThought() (_ thought, found bool) {
	switch {
	case t.isMinistral():
		return thought{"[THINK]", "[/THINK]"}, true
	case t.isKimiK2(), t.isLFM2(), t.isLaguna():
		return plainThought, true
	case t.isQwen3Coder() && t.has("<think>"):
		return thought{"<think>\n", "\n</think>\n\n"}, true
	case t.isNemotron2():
		return thought{"<think>\n", "</think>"}, true
	case t.isGLM4():
		return thought{"<think>", "</think>\n"}, true
	}
	return thought{}, false
}

// renderOpen stops inside the last turn, so that the model would continue it.
func (c call) renderOpen(messages []Message) (string, error) {
	last := messages[len(messages)-1]
	before, between, thinks, err := c.aroundReasoning(slices.Clip(messages[:len(messages)-1]), last)
	switch {
	case !thinks:
		return before + last.Content, err
	case last.Content == "" && last.Reasoning != "":
		return before + last.Reasoning, err
	case last.Reasoning == "" && c.isDeepSeek4():
		before = strings.TrimSuffix(before, plainThought.opening)
		before = strings.TrimSuffix(before, plainThought.closing) // which ends it if thinking is off
	}
	return before + last.Reasoning + between + last.Content, err
}

// aroundReasoning returns the text before an open turn's reasoning, and that between it and
// the content. If the turn has no place for reasoning, before is all that precedes the content.
func (c call) aroundReasoning(earlier []Message, last Message) (before, between string, thinks bool, err error) {
	isReply := last.Role == "assistant"

	// Marks show where the template puts the two, and keep it from trimming them.
	marked := Message{Role: last.Role, Content: contentMark}
	if isReply && (last.Reasoning != "" || !c.isInkling()) {
		marked.Reasoning = reasoningMark
	}
	text, err := c.render(append(earlier, marked), false)
	text, _, hasContent := strings.Cut(text, contentMark)
	before, between, hasReasoning := strings.Cut(text, reasoningMark)

	tags, isFamily := c.familyThought()
	known := slices.IndexFunc(knownThoughts, func(tags thought) bool { return c.has(tags.closing) })
	switch {
	case isReply && isFamily:
	case hasContent && hasReasoning:
		return before, between, true, err
	case isReply && known >= 0:
		tags = knownThoughts[known]
	case hasContent && (!isReply || len(earlier) == 0 || c.isFunctionary() || c.isInkling()):
		return text, "", false, err
	default:
		text, err = c.render(earlier, true)
		return text, "", false, err
	}
	text, err = c.render(earlier, true)
	return withOpenThought(text, tags), tags.closing, true, err
}

// withOpenThought ends text with the opening tag, in place of any empty thought.
func withOpenThought(text string, tags thought) string {
	opening := strings.TrimSpace(tags.opening)
	closing := strings.TrimSpace(tags.closing)
	at := strings.LastIndex(text, opening)
	if at >= 0 {
		rest := strings.TrimSpace(text[at+len(opening):])
		if rest == "" || rest == closing {
			text = text[:at]
		}
	}
	return text + tags.opening
}
