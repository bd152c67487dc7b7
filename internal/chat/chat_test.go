package chat

import (
	"errors"
	"testing"
)

// each makes a template that writes body for each message m, and > where a reply begins.
func each(body string) string {
	return "{% for m in messages %}" + body + ";{% endfor %}{% if add_generation_prompt %}>{% endif %}"
}

// The texts follow from llama.cpp's common/chat.cpp.
func TestATemplateGetsWhatLlamaServerGivesIt(t *testing.T) {
	plain := each("{{ m.role + ':' + m.content }}")
	thinking := each("{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ m.content|trim }}")
	stripping := each("{{ m.content.split('</think>')[-1] }}")
	system := []Message{{Role: "developer", Content: "S"}, {Role: "user", Content: "U"}}
	parts := []Message{{Role: "user", Content: "a\nb", Parts: []string{"a", "b"}}}
	open := []Message{{Role: "user", Content: "U"}, {Role: "assistant", Content: "A ", Reasoning: "R"}}
	calls := []Message{{Role: "assistant", ToolCalls: []ToolCall{{Name: "f", Arguments: `{"z":1,"a":2}`}}}}
	arguments := func(body string) string {
		return each("{% for c in m.tool_calls %}" + body + "{% endfor %}")
	}
	tools := Request{Tools: []Tool{{Name: "f", Parameters: `{"z":1,"a":2}`}}}
	noSystem := each("{{ raise_exception('No') if m.role == 'system' else m.content }}")
	const function = `{"name": "f", "description": "", "parameters": {"z": 1, "a": 2}}`
	const thinks = "{{ enable_thinking }}{# <think> #}"
	for name, c := range map[string]struct {
		source   string
		messages []Message
		request  Request
		want     string
	}{
		"tokens":       {"{{ bos_token + eos_token + date_string }}", hello, Request{}, "<s></s>04 Mar 2025"},
		"no tools":     {"{{ tools is defined }}", hello, Request{}, "False"},
		"tools":        {"{{ tools[0].function|tojson }}", hello, tools, function},
		"thinking":     {thinks, hello, Request{}, "True"},
		"variables":    {thinks, hello, Request{Variables: map[string]string{"enable_thinking": "false"}}, "False"},
		"no reply":     {plain, hello, Request{NoReply: true}, "user:Hello;"},
		"developer":    {plain, system, Request{}, "system:S;user:U;>"},
		"harmony":      {"{# <|channel|> #}" + plain, system, Request{}, "developer:S;user:U;>"},
		"no system":    {noSystem, system, Request{}, "S\nU;>"},
		"joined parts": {plain, parts, Request{}, "user:a\nb;>"},
		"parts":        {each("{% for p in m.content %}[{{ p.text }}]{% endfor %}"), parts, Request{}, "[a][b];>"},
		"only parts":   {each("{% for p in m.content %}[{{ p.text }}]{% endfor %}"), hello, Request{}, "[Hello];>"},
		"object":       {arguments("{{ c.function.arguments|tojson }}"), calls, Request{}, `{"z": 1, "a": 2};`},
		"string":       {arguments("{{ 'f' + c.function.arguments }}"), calls, Request{}, `f{"z":1,"a":2};`},
		"open turn":    {plain, open, Request{}, "user:U;>A "},
		"open thought": {thinking, open, Request{}, "U;(R)A "},
		"own tags":     {stripping, open, Request{}, "U;><think>R</think>A "},
		"open user":    {plain, hello, Request{Continue: true}, "user:Hello"},
	} {
		if got, err := render(c.source, c.messages, c.request); got != c.want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

// The texts follow from llama.cpp's common/parsers. Each template has only its family's marks.
func TestAnOpenTurnHasItsFamilysTags(t *testing.T) {
	body := each("{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}")
	for _, c := range []struct{ marks, reasoning, want string }{
		{"", "", "U;<think></think>A"},
		{"<|tool_calls_section_begin|> <|tool_call_begin|>", "R", "U;><think>R</think>A"},
		{"<tool_call> <function= <parameter=", "R", "U;><think>\nR\n</think>\n\nA"},
		{"<SPECIAL_12> <TOOL_RESPONSE>", "", "U;><think>\n</think>A"},
		{"｜DSML｜", "", "U;</think>A"},
		{"｜DSML｜", "R", "U;<think>R</think>A"},
	} {
		messages := []Message{{Role: "user", Content: "U"}, {Role: "assistant", Content: "A", Reasoning: c.reasoning}}
		if got, err := render("{# "+c.marks+" #}"+body, messages, Request{}); got != c.want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", c.marks, got, err, c.want)
		}
	}
}

func TestWhichTemplateIsUsed(t *testing.T) {
	model := Model{Template: "default", ToolTemplate: "tools"}
	tools := Request{Tools: []Tool{{Name: "f", Parameters: "{}"}}}
	for _, c := range []struct {
		options Options
		request Request
		want    string
	}{{Options{}, Request{}, "default"}, {Options{}, tools, "tools"}, {Options{Template: "given"}, tools, "given"}} {
		if got, err := NewRenderer(model, c.options).Render(hello, c.request); got != c.want {
			t.Errorf("got %q, %v; want %q", got, err, c.want)
		}
	}
	if _, err := NewRenderer(Model{}, Options{}).Render(hello, Request{}); !errors.Is(err, ErrNoTemplate) {
		t.Errorf("with no template, got %v", err)
	}
}
