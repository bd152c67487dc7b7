package chat

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// These stand for a message's text when a template is tried out.
const (
	contentMark   = "RangeprofContentMark"
	reasoningMark = "RangeprofReasoningMark"
)

// A template is a compiled template, with what it was found to take.
type template struct {
	*program
	source string

	takesText, takesParts bool // as a message's content
	takesSystem           bool
	takesObjects          bool // as a tool call's arguments, and not only JSON in a string
}

// newTemplate tries the template on small chats, as llama.cpp does.
func newTemplate(source string) (*template, error) {
	p, err := compile(source)
	if err != nil {
		return nil, err
	}
	t := &template{program: p, source: source, takesText: true, takesParts: true, takesSystem: true, takesObjects: true}
	user := Message{Role: "user", Content: "Hello"}
	t.takesParts = t.shows(nil, Message{Role: "user", Parts: []string{contentMark}})
	t.takesText = t.shows(nil, Message{Role: "user", Content: contentMark}) || !t.takesParts
	t.takesSystem = t.shows(nil, Message{Role: "system", Content: contentMark}, user)
	const id = "call00001" // Mistral's templates demand nine characters
	const schema = `{"type": "object", "properties": {"a": {"type": "string", "description": "A"}}, "required": ["a"]}`
	toolCall := ToolCall{ID: id, Name: "f", Arguments: `{"a": "` + contentMark + `"}`}
	t.takesObjects = t.shows([]Tool{{Name: "f", Description: "F", Parameters: schema}}, user,
		Message{Role: "assistant", ToolCalls: []ToolCall{toolCall}},
		Message{Role: "tool", Content: "Done", ToolCallID: id}, Message{Role: "assistant", Content: "Done"}, user)
	return t, nil
}

// shows reports whether contentMark gets into a chat's text, and not merely because
// the list or object that holds it was printed whole.
func (t *template) shows(tools []Tool, messages ...Message) bool {
	text, err := call{template: t, tools: tools}.render(messages, true)
	return err == nil && strings.Contains(text, contentMark) && !printedWhole.MatchString(text)
}

var printedWhole = regexp.MustCompile(`'` + contentMark + `'\}|"text": ?"` + contentMark)

// thinks reports whether the template has a place for reasoning, and not only a switch.
func (t *template) thinks() bool {
	source := strings.ReplaceAll(t.source, "enable_thinking", "")
	return strings.Contains(source, "think") || strings.Contains(source, "reasoning")
}

// has reports whether the source has all the marks. llama.cpp tells the families of
// templates apart in this way.
func (t *template) has(marks ...string) bool {
	return !slices.ContainsFunc(marks, func(mark string) bool { return !strings.Contains(t.source, mark) })
}

// A call is a template with all that it gets but the messages.
type call struct {
	*template
	tools     []Tool
	variables map[string]string // in JSON
	now       time.Time
}

// render runs the template. With reply it ends where the assistant's next turn begins.
func (c call) render(messages []Message, reply bool) (string, error) {
	values, err := c.globals()
	if err != nil {
		return "", err
	}
	values["messages"], err = c.messageValues(messages)
	if err != nil {
		return "", err
	}
	values["add_generation_prompt"] = jinja.NewBool(reply)
	text, err := c.run(values)
	if reply && c.isGemma4() && strings.HasSuffix(text, "<turn|>\n") {
		text += "<|turn>model\n"
	}
	return text, err
}

// globals returns the variables that llama-server sets.
func (c call) globals() (map[string]jinja.Value, error) {
	values := map[string]jinja.Value{
		"bos_token":          jinja.NewString(""),
		"eos_token":          jinja.NewString(""),
		"enable_thinking":    jinja.NewBool(c.thinks()),
		"preserve_reasoning": jinja.NewBool(true),
		"date_string":        jinja.NewString(c.now.Format("02 Jan 2006")),
		"datetime":           jinja.NewString(c.now.Format("Jan 02 2006")),
		"strftime_now":       strftimeAt(c.now),
	}
	variables := map[string]string{}
	if len(c.tools) > 0 {
		variables["tools"] = toolsJSON(c.tools)
	}
	maps.Copy(variables, c.variables)
	for name, text := range variables {
		value, err := parseJSON(text)
		if err != nil {
			return nil, fmt.Errorf("%s is not JSON: %w", name, err)
		}
		values[name] = value
	}
	// Each family of templates has its own name for these two.
	preserve := values["preserve_reasoning"].IsTruthy()
	aliases := map[string]jinja.Value{
		"preserve_thinking":         jinja.NewBool(preserve),
		"clear_thinking":            jinja.NewBool(!preserve),
		"drop_thinking":             jinja.NewBool(!preserve),
		"truncate_history_thinking": jinja.NewBool(!preserve),
		"reasoning_strength":        values["reasoning_effort"],
	}
	maps.Copy(aliases, values)
	return aliases, nil
}

func toolsJSON(tools []Tool) string {
	const form = `{"type": "function", "function": {"name": %s, "description": %s, "parameters": %s}}`
	items := make([]string, len(tools))
	for i, tool := range tools {
		items[i] = fmt.Sprintf(form, quote(tool.Name), quote(tool.Description), tool.Parameters)
	}
	return "[" + strings.Join(items, ", ") + "]"
}
