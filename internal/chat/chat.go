// Package chat turns a chat into the text that llama-server would tokenize for it.
//
// It runs the model's Jinja template, with the variables that the server sets and
// with the changes that the server makes to messages which a template cannot take.
package chat

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"
)

// ChatML is the one template that llama-server knows by a name.
const ChatML = "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}" +
	"{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"

// ErrNoTemplate means that neither the model nor the options have a template.
var ErrNoTemplate = errors.New("the model has no chat template")

// A Message is one turn of a chat.
type Message struct {
	Role, Content string
	// Parts has Content in its pieces, if it came as a list. Newlines join them.
	Parts []string

	Reasoning        string
	ToolCalls        []ToolCall
	Name, ToolCallID string // of the call that a tool's turn answers
}

// A ToolCall has its arguments in JSON.
type ToolCall struct{ ID, Name, Arguments string }

// A Tool has the schema of its parameters in JSON.
type Tool struct{ Name, Description, Parameters string }

// A Request is what, besides its messages, a chat says about its text.
type Request struct {
	Tools []Tool
	// Variables are chat_template_kwargs, each in JSON.
	Variables map[string]string
	// NoReply leaves out the opening of the assistant's next turn.
	NoReply bool
	// Continue leaves the last turn open, whatever the options say.
	Continue bool
	// HasSchema says that the reply must fit a JSON schema.
	HasSchema bool
	// Now, if set, takes the place of the options' time.
	Now time.Time
}

// Options hold for every chat of a run.
type Options struct {
	// Template takes the place of the model's.
	Template string
	// Variables are those of [Request], which override them.
	Variables map[string]string
	// NoPrefill closes a last assistant turn, which is otherwise left open.
	NoPrefill bool
	// Now is the time that templates see.
	Now time.Time
}

// Variables returns the variables that chat_template_kwargs and a reasoning effort stand for.
func Variables(kwargs map[string]json.RawMessage, effort string) (map[string]string, error) {
	variables := map[string]string{}
	for name, value := range kwargs {
		variables[name] = string(value)
	}
	if strings.HasPrefix(variables["enable_thinking"], `"`) {
		return nil, errors.New(`"enable_thinking" is a string; write true or false with no quotes`)
	}
	switch effort {
	case "", "default":
	case "none":
		variables["enable_thinking"] = "false"
	default:
		variables["reasoning_effort"] = quote(effort)
	}
	return variables, nil
}

// A Model is what a model's file says about chats.
type Model struct {
	Template, ToolTemplate string
	BOS, EOS               string
}

// A Renderer renders the chats of one run.
type Renderer struct {
	model     Model
	options   Options
	templates map[string]*template // by source, each compiled when a chat first needs it
}

// NewRenderer returns a renderer for a model's chats.
func NewRenderer(m Model, o Options) *Renderer {
	return &Renderer{model: m, options: o, templates: map[string]*template{}}
}

// Render returns the text of a chat, which has at least one message.
//
// A template that runs out of time or memory cannot be stopped, so the process
// should end soon after an error.
func (r *Renderer) Render(messages []Message, request Request) (string, error) {
	source := cmp.Or(r.options.Template, r.model.Template, r.model.ToolTemplate)
	if len(request.Tools) > 0 {
		source = cmp.Or(r.options.Template, r.model.ToolTemplate, source)
	}
	if source == "" {
		return "", ErrNoTemplate
	}
	text, err := defaultLimits.run(size(messages, request), func() (string, error) {
		return r.render(source, messages, request)
	})
	if err != nil {
		return "", fmt.Errorf("the chat template cannot be rendered: %w", err)
	}
	return text, nil
}

func (r *Renderer) render(source string, messages []Message, request Request) (text string, err error) {
	if r.templates[source] == nil {
		r.templates[source], err = newTemplate(source)
		if err != nil {
			return "", err
		}
	}
	c := call{template: r.templates[source], tools: request.Tools, now: cmp.Or(request.Now, r.options.Now)}
	if request.HasSchema && strings.Contains(source, "response_format") {
		return "", errors.New(`it writes "response_format" into the prompt, which rangeprof does not support`)
	}
	c.variables = map[string]string{"bos_token": quote(r.model.BOS), "eos_token": quote(r.model.EOS)}
	maps.Copy(c.variables, r.options.Variables)
	maps.Copy(c.variables, request.Variables)

	last := messages[len(messages)-1]
	switch {
	case request.Continue:
		text, err = c.renderOpen(messages)
	case last.Role != "assistant" || r.options.NoPrefill:
		text, err = c.render(messages, !request.NoReply)
	case len(last.ToolCalls) > 0: // the server cannot continue it, but data sets end so
		text, err = c.render(messages, false)
	default:
		text, err = c.renderOpen(messages)
	}
	if err == nil && strings.TrimSpace(text) == "" {
		return "", errors.New("it gives no text")
	}
	return text, err
}

// size returns about how many bytes a chat has.
func size(messages []Message, request Request) (bytes int) {
	const perMessage = 100 // a template's own text around it
	for _, m := range messages {
		bytes += perMessage + len(m.Content) + len(m.Reasoning)
		for _, call := range m.ToolCalls {
			bytes += len(call.Arguments)
		}
	}
	for _, tool := range request.Tools {
		bytes += len(tool.Description) + len(tool.Parameters)
	}
	return bytes
}
