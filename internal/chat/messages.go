package chat

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// messageValues returns the messages as the template takes them.
func (c call) messageValues(messages []Message) (jinja.Value, error) {
	messages = slices.Clone(messages)
	for i := range messages {
		m := &messages[i]
		if m.Role == "developer" && !c.isHarmony() {
			m.Role = "system"
		}
		if c.isStepFun() {
			m.trim()
		}
	}
	if !c.takesSystem && len(messages) > 1 && messages[0].Role == "system" {
		messages[1].Content = messages[0].Content + "\n" + messages[1].Content
		messages[1].Parts = nil
		messages = messages[1:]
	}
	values := make([]jinja.Value, len(messages))
	for i, m := range messages {
		value, err := c.messageValue(m)
		if err != nil {
			return value, fmt.Errorf("message %d: %w", i+1, err)
		}
		values[i] = value
	}
	return jinja.NewList(values), nil
}

func (m *Message) trim() {
	m.Content = strings.TrimSpace(m.Content)
	m.Reasoning = strings.TrimSpace(m.Reasoning)
	if m.Parts != nil {
		m.Parts = slices.Clone(m.Parts)
		for i := range m.Parts {
			m.Parts[i] = strings.TrimSpace(m.Parts[i])
		}
		m.Content = strings.Join(m.Parts, "\n")
	}
}

func (c call) messageValue(m Message) (jinja.Value, error) {
	value := object("role", m.Role)
	fields := value.AsDict()
	if !c.isHarmony() || m.Reasoning == "" || len(m.ToolCalls) == 0 {
		fields.Set("content", c.contentValue(m))
	}
	if m.Reasoning != "" || c.isK2Horizon() && m.Role == "assistant" {
		fields.Set("reasoning_content", jinja.NewString(m.Reasoning))
	}
	if c.isHarmony() || c.isLFM2() {
		setText(fields, "thinking", m.Reasoning)
	}
	setText(fields, "name", m.Name)
	setText(fields, "tool_call_id", m.ToolCallID)
	var calls []jinja.Value
	for _, toolCall := range m.ToolCalls {
		call, err := c.toolCallValue(toolCall)
		if err != nil {
			return call, err
		}
		calls = append(calls, call)
	}
	if calls != nil {
		fields.Set("tool_calls", jinja.NewList(calls))
	}
	return value, nil
}

func (c call) contentValue(m Message) jinja.Value {
	texts := m.Parts
	if texts == nil || !c.takesParts {
		texts = []string{m.Content}
	}
	var parts []jinja.Value
	switch {
	case c.isTranslateGemma() && m.Role == "user":
		part := object("type", "text", "text", m.Content)
		for _, key := range []string{"source_lang_code", "target_lang_code"} {
			setText(part.AsDict(), key, strings.Trim(cmp.Or(c.variables[key], "en-GB"), `"`))
		}
		return jinja.NewList([]jinja.Value{part})
	case c.isMinistral() && (m.Role == "system" || m.Role == "assistant"):
		if m.Reasoning != "" {
			parts = append(parts, object("type", "thinking", "thinking", m.Reasoning))
		}
	case c.takesText && (m.Parts == nil || !c.takesParts):
		return jinja.NewString(m.Content)
	}
	for _, text := range texts {
		parts = append(parts, object("type", "text", "text", text))
	}
	return jinja.NewList(parts)
}

func (c call) toolCallValue(toolCall ToolCall) (jinja.Value, error) {
	function := object("name", toolCall.Name, "arguments", toolCall.Arguments)
	if c.takesObjects {
		arguments, err := parseJSON(toolCall.Arguments)
		if err != nil {
			return arguments, fmt.Errorf("the arguments of %q are not JSON: %w", toolCall.Name, err)
		}
		function.AsDict().Set("arguments", arguments)
	}
	value := object("type", "function")
	value.AsDict().Set("function", function)
	setText(value.AsDict(), "id", toolCall.ID)
	return value, nil
}

// object returns an object of keys and their texts, in order.
func object(pairs ...string) jinja.Value {
	value := jinja.NewDict()
	for pair := range slices.Chunk(pairs, 2) {
		value.AsDict().Set(pair[0], jinja.NewString(pair[1]))
	}
	return value
}

// setText leaves an empty text undefined.
func setText(fields *jinja.Dict, key, text string) {
	if text != "" {
		fields.Set(key, jinja.NewString(text))
	}
}
