package prompt

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/rangeprof/rangeprof/internal/chat"
)

// turn is a message in OpenAI's format, or in ShareGPT's.
type turn struct {
	Role       string          `json:"role"`
	Content    json.RawMessage `json:"content"` // a string, or a list of typed parts
	Reasoning  string          `json:"reasoning_content"`
	Name       string          `json:"name"`
	ToolCallID string          `json:"tool_call_id"`
	ToolCalls  []struct {
		ID       string `json:"id"`
		Function struct {
			Name      string          `json:"name"`
			Arguments json.RawMessage `json:"arguments"` // an object, or a string that holds one
		} `json:"function"`
	} `json:"tool_calls"`

	From  string          `json:"from"`
	Value json.RawMessage `json:"value"`
}

// shareGPTRoles gives the role of each speaker that data sets of that shape have.
var shareGPTRoles = map[string]string{
	"system": "system", "human": "user", "user": "user", "tool": "tool", "observation": "tool",
	"gpt": "assistant", "chatgpt": "assistant", "assistant": "assistant", "bing": "assistant", "bard": "assistant",
}

var refusedInMessage = refusals{
	"function_call": `give it in "tool_calls"`, "tools": `give them beside "messages"`,
	"reasoning": `name it "reasoning_content"`, "thinking": `name it "reasoning_content"`,
	"images": useImage, "audio": onlyText,
}

// Chat templates compare roles exactly, and take "User" for some other speaker.
var roleName = regexp.MustCompile(`^[a-z][a-z0-9_-]*$`)

func parseMessages(list json.RawMessage) (messages []Message, err error) {
	var items []json.RawMessage
	if err := unmarshal(list, &items, "the messages"); err != nil {
		return nil, fmt.Errorf("%w; %s", err, recordForm)
	}
	empty := true
	for i, item := range items {
		m, err := parseMessage(item)
		if err != nil {
			return nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		empty = empty && isBlank(m.Content+m.Reasoning) && len(m.ToolCalls) == 0
		messages = append(messages, m)
	}
	if empty {
		return nil, errors.New("every message is empty; fill one or remove the chat")
	}
	return messages, nil
}

func parseMessage(item json.RawMessage) (m Message, err error) {
	var t turn
	if err := cmp.Or(unmarshal(item, &t, "it"), refusedInMessage.check(item)); err != nil {
		return m, err
	}
	if t.Role == "" && t.From != "" {
		t.Role = shareGPTRoles[t.From]
		t.Content = t.Value
	}
	switch {
	case t.Role == "" && t.From != "":
		return m, fmt.Errorf(`"from" is %q; write "system", "human", "gpt" or "tool"`, t.From)
	case t.Role == "":
		return m, errors.New(`no "role"; add one, such as "user"`)
	case !roleName.MatchString(t.Role):
		return m, fmt.Errorf(`the role %q is not a lower-case word, such as "user"`, t.Role)
	}
	m = Message{Role: t.Role, Reasoning: t.Reasoning, Name: t.Name, ToolCallID: t.ToolCallID}
	for i, call := range t.ToolCalls {
		if call.Function.Name == "" || call.Function.Arguments == nil {
			return m, fmt.Errorf(`item %d of "tool_calls" has no "function" with a "name" and "arguments"`, i+1)
		}
		arguments := compact(call.Function.Arguments)
		_ = json.Unmarshal(call.Function.Arguments, &arguments) // only a string replaces it
		m.ToolCalls = append(m.ToolCalls, chat.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: arguments})
	}
	if !isSet(t.Content) && (m.Reasoning != "" || len(m.ToolCalls) > 0) {
		return m, nil
	}
	return m, readContent(t.Content, &m)
}

// readContent puts a newline between parts, as llama.cpp's server does.
func readContent(raw json.RawMessage, m *Message) error {
	var content any
	_ = json.Unmarshal(raw, &content) // it stays nil if there is none
	switch content := content.(type) {
	case string:
		m.Content = content
		return nil
	case []any:
		for i, part := range content {
			text, err := partText(part)
			if err != nil {
				return fmt.Errorf("part %d, %w", i+1, err)
			}
			m.Parts = append(m.Parts, text)
		}
		m.Content = strings.Join(m.Parts, "\n")
		return nil
	}
	return errors.New(`"content" must be a string or a list of text parts`)
}

func partText(part any) (string, error) {
	fields, _ := part.(map[string]any)
	kind, _ := fields["type"].(string)
	text, ok := fields["text"].(string)
	if ok && (kind == "text" || kind == "input_text" || kind == "output_text") {
		return text, nil
	}
	advice := onlyText
	if strings.Contains(kind, "image") {
		advice = useImage
	}
	return "", fmt.Errorf(`of type %q, is not {"type": "text", "text": "..."}; %s`, kind, advice)
}
