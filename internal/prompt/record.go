package prompt

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/chat"
)

const recordForm = `a prompt is {"text": "..."} or {"messages": [{"role": "...", "content": "..."}]}`

// A record is a request to llama-server, or a row of a data set. Other fields, such as an
// id, a label or a temperature, are no part of the prompt.
type record struct {
	Text          *string         `json:"text"`
	Messages      json.RawMessage `json:"messages"`
	Conversations json.RawMessage `json:"conversations"`
	Conversation  json.RawMessage `json:"conversation"`
	Prompt        json.RawMessage `json:"prompt"` // a string, or messages
	Body          json.RawMessage `json:"body"`   // the request, in a line of OpenAI's batch files
}

// chatFields are the fields of a record that go with its messages.
type chatFields struct {
	System       json.RawMessage `json:"system"` // as a message's content
	SystemPrompt json.RawMessage `json:"system_prompt"`
	Tools        []struct {
		Type     string `json:"type"`
		Function struct {
			Name        string          `json:"name"`
			Description string          `json:"description"`
			Parameters  json.RawMessage `json:"parameters"`
		} `json:"function"`
	} `json:"tools"`
	Variables      map[string]json.RawMessage `json:"chat_template_kwargs"`
	Effort         string                     `json:"reasoning_effort"`
	Reply          *bool                      `json:"add_generation_prompt"`
	Continue       bool                       `json:"continue_final_message"`
	ResponseFormat struct{ Type string }      `json:"response_format"`
	Schema         json.RawMessage            `json:"json_schema"`
}

// refusals maps the fields that would change a prompt, and are not read, to what to do instead.
type refusals map[string]string

const (
	useImage     = "give a picture with --image"
	useVariables = `put the template's variables in "chat_template_kwargs"`
	useText      = `put the whole prompt in "text"`
	onlyText     = "only text can be profiled"
)

var (
	refusedInText = refusals{
		"system": `give a chat as "messages"`, "system_prompt": `give a chat as "messages"`,
		"tools": `give a chat as "messages"`, "image_data": useImage, "images": useImage,
	}
	refusedInRequest = refusals{
		"functions": `give them as "tools"`, "instructions": `give them as "system"`,
		"chat_template": "give it with --chat-template-file", "template": "give it with --chat-template-file",
		"documents": useVariables, "enable_thinking": useVariables, "think": useVariables,
		"thinking": useVariables, "reasoning": useVariables,
		"image": useImage, "images": useImage, "image_data": useImage,
		"audio": onlyText, "audios": onlyText, "video": onlyText, "videos": onlyText,
		"lora": "give adapters with --lora",
	}
	refusedBesidePrompt = refusals{
		"suffix": useText, "input_prefix": useText, "input_suffix": useText, "input_extra": useText,
		"context": useText, "input": useText, "instruction": useText, "history": `give a chat as "messages"`,
	}
)

func (r refusals) check(object json.RawMessage) error {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(object, &fields) // it has been read as an object before
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		advice, refused := r[strings.ToLower(name)]
		if refused && isSet(fields[name]) {
			return fmt.Errorf("%q would change the prompt, and cannot be used here; %s", name, advice)
		}
	}
	return nil
}

var emptyValue = regexp.MustCompile(`^(|null|""|\[\s*\]|\{\s*\})$`)

// isSet is false for what a table's export writes in an empty cell.
func isSet(value json.RawMessage) bool { return !emptyValue.Match(value) }

// parseValue reads a text, a list of messages or a record.
func parseValue(value json.RawMessage) (Prompt, error) {
	switch value[0] {
	case '"':
		var text string
		_ = json.Unmarshal(value, &text) // the scanner has checked it
		return textPrompt(text)
	case '[':
		return parseChat(value, json.RawMessage("{}"))
	}
	var r record
	if err := unmarshal(value, &r, "a prompt"); err != nil {
		return Prompt{}, fmt.Errorf("%w; %s", err, recordForm)
	}
	return r.parse(value)
}

func textPrompt(text string) (Prompt, error) {
	if isBlank(text) {
		return Prompt{}, errors.New("the text is empty; fill it or remove it")
	}
	return Prompt{Text: text}, nil
}

// parse prefers "text" and "messages". Beside those, data sets keep a copy or a part of
// the prompt under the other names.
func (r record) parse(object json.RawMessage) (Prompt, error) {
	switch {
	case r.Text != nil && isSet(r.Messages):
		return Prompt{}, errors.New(`it has both "text" and "messages"; keep the one to profile`)
	case r.Text != nil:
		p, err := textPrompt(*r.Text)
		return p, cmp.Or(err, refusedInText.check(object))
	case isSet(r.Messages):
		return parseChat(r.Messages, object)
	case isSet(r.Conversations):
		return parseChat(r.Conversations, object)
	case isSet(r.Conversation):
		return parseChat(r.Conversation, object)
	case isSet(r.Prompt):
		p, err := r.parsePrompt(object)
		return p, cmp.Or(err, refusedInRequest.check(object), refusedBesidePrompt.check(object))
	case isSet(r.Body) && r.Body[0] == '{':
		return parseValue(r.Body)
	}
	return Prompt{}, errors.New(`no "text", "prompt" or "messages"; ` + recordForm)
}

// parsePrompt takes a text with a system prompt or tools for a user's turn.
func (r record) parsePrompt(object json.RawMessage) (Prompt, error) {
	switch {
	case r.Prompt[0] == '[' && isTurnList(string(r.Prompt)):
		return parseChat(r.Prompt, object)
	case r.Prompt[0] != '"':
		return Prompt{}, errors.New(`"prompt" must be one string, or a list of messages`)
	case refusedInText.check(object) != nil:
		return parseChat(fmt.Appendf(nil, `[{"role": "user", "content": %s}]`, r.Prompt), object)
	}
	return parseValue(r.Prompt)
}

// parseChat reads a list of messages, and the record that it is in.
func parseChat(list, object json.RawMessage) (p Prompt, err error) {
	var fields chatFields
	if err := cmp.Or(refusedInRequest.check(object), unmarshal(object, &fields, "")); err != nil {
		return p, err
	}
	p.Messages, err = parseMessages(list)
	if err != nil {
		return p, err
	}
	p.Request, err = fields.request()
	if err != nil {
		return p, err
	}
	for _, content := range []json.RawMessage{fields.System, fields.SystemPrompt} {
		if !isSet(content) {
			continue
		}
		system := Message{Role: "system"}
		if err := cmp.Or(readContent(content, &system), p.addSystem(system)); err != nil {
			return p, fmt.Errorf(`"system": %w`, err)
		}
	}
	return p, nil
}

func (f chatFields) request() (r chat.Request, err error) {
	r.NoReply = f.Reply != nil && !*f.Reply
	r.Continue = f.Continue
	r.HasSchema = isSet(f.Schema) || strings.HasPrefix(f.ResponseFormat.Type, "json")
	for i, tool := range f.Tools {
		function := tool.Function
		if tool.Type != "function" || function.Name == "" {
			return r, fmt.Errorf(`item %d of "tools" is not {"type": "function", "function": {"name": ...}}`, i+1)
		}
		parameters := "{}"
		if isSet(function.Parameters) {
			parameters = compact(function.Parameters)
		}
		r.Tools = append(r.Tools, chat.Tool{
			Name: function.Name, Description: function.Description, Parameters: parameters,
		})
	}
	if len(f.Variables) > 0 || f.Effort != "" {
		r.Variables, err = chat.Variables(f.Variables, f.Effort)
	}
	return r, err
}

// compact makes a prompt the same however its file is laid out.
func compact(value json.RawMessage) string {
	var b bytes.Buffer
	_ = json.Compact(&b, value) // the scanner has checked it
	return b.String()
}
