package prompt

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/chat"
)

func TestEveryShapeOfAChatIsTheSamePrompt(t *testing.T) {
	const system, user = `{"role": "system", "content": "Be brief."}`, `{"role": "user", "content": "Caf\u00e9?"}`
	want := Prompt{Messages: []Message{{Role: "system", Content: "Be brief."}, {Role: "user", Content: "Café?"}}}
	for _, source := range []string{
		"{\n  \"model\": \"any\",\n  \"messages\": [\n" + system + ",\n" + user + "\n  ],\n  \"temperature\": 0\n}",
		`[{"messages": [` + system + `, ` + user + `], "prompt": "a copy", "tools": [], "images": null}]`,
		`[` + system + `, ` + user + `]`,
		`[[` + system + `, ` + user + `]]`,
		`{"system": "Be brief.", "messages": [` + user + `]}`,
		`{"system": "Be brief.", "messages": [` + system + `, ` + user + `]}`,
		`{"system": "Be brief.", "prompt": "Café?"}`,
		`{"custom_id": "1", "body": {"messages": [` + system + `, ` + user + `]}}`,
		`[{"system_prompt": "Be brief.", "conversations": [{"from": "human", "value": "Café?"}]}]`,
	} {
		want.Name = "p.json:1"
		wantPrompts(t, []string{write(t, t.TempDir(), "p.json", source)}, nil, want)
		want.Name = "stdin:1"
		wantPrompts(t, []string{"-"}, strings.NewReader(source), want)
	}
}

func TestAnArrayOfPrompts(t *testing.T) {
	path := write(t, t.TempDir(), "p.json", "[\n\"a\",\n{\"text\":\n\"b\"}, {\"prompt\": \"c\"}\n]")
	wantPrompts(t, []string{path}, nil,
		Prompt{Name: "p.json:2", Text: "a"}, Prompt{Name: "p.json:3", Text: "b"}, Prompt{Name: "p.json:4", Text: "c"})
}

func TestToolsAndReasoningAreRead(t *testing.T) {
	path := write(t, t.TempDir(), "p.json", `{"messages": [
		{"role": "assistant", "content": null, "reasoning_content": "Ask.", "tool_calls": [
			{"id": "1", "function": {"name": "tide", "arguments": {"z": 1, "a": 2}}},
			{"function": {"name": "tide", "arguments": "{\"z\": 3}"}}]},
		{"role": "tool", "content": "six", "name": "tide", "tool_call_id": "1"}],
		"tools": [{"type": "function", "function": {"name": "tide", "parameters": {"z": 1, "a": 2}}}],
		"chat_template_kwargs": {"depth": 3}, "reasoning_effort": "low", "add_generation_prompt": false}`)
	wantPrompts(t, []string{path}, nil, Prompt{
		Name: "p.json:1",
		Messages: []Message{
			{Role: "assistant", Reasoning: "Ask.", ToolCalls: []chat.ToolCall{
				{ID: "1", Name: "tide", Arguments: `{"z":1,"a":2}`}, {Name: "tide", Arguments: `{"z": 3}`},
			}},
			{Role: "tool", Content: "six", Name: "tide", ToolCallID: "1"},
		},
		Request: chat.Request{
			Tools:     []chat.Tool{{Name: "tide", Parameters: `{"z":1,"a":2}`}},
			Variables: map[string]string{"depth": "3", "reasoning_effort": `"low"`},
			NoReply:   true,
		},
	})
}

func TestBadRecords(t *testing.T) {
	message := func(fields string) string { return `{"messages": [{"role": "user", ` + fields + `}]}` }
	request := func(fields string) string {
		return `{"messages": [{"role": "system", "content": "a"}], ` + fields + `}`
	}
	for _, c := range [][2]string{
		{`{"text": "cut`, "not JSON"},
		{`["a", "b"`, "not JSON"},
		{`["a", "b",]`, "not JSON"},
		{`{"text": "a"},`, "not JSON"},
		{`["a", 7]`, "item 2: a prompt cannot be a JSON number"},
		{`{"text": 7}`, "text cannot be a JSON number"},
		{`{"city": "Oslo"}`, `no "text", "prompt" or "messages"`},
		{`{"text": " "}`, "empty"},
		{`{"text": "a\ud83d"}`, `\ud83d`},
		{`{"text": "a", "system": "b"}`, `"system" would change`},
		{`{"prompt": "a", "suffix": "b"}`, `"suffix" would change`},
		{`{"prompt": [1, 2]}`, `"prompt" must be`},
		{`{"messages": "a"}`, "cannot be a JSON string"},
		{`{"messages":[{"content":""}]}`, `message 1: no "role"`},
		{`{"messages":[{"role":"User"}]}`, "lower-case"},
		{`{"conversations":[{"from":"narrator"}]}`, `"narrator"`},
		{request(`"text": "a"`), "both"},
		{request(`"tools": [{}]`), `item 1 of "tools"`},
		{request(`"functions": [{}]`), `"functions" would change`},
		{request(`"enable_thinking": false`), "chat_template_kwargs"},
		{request(`"system": "b"`), "another system prompt"},
		{message(`"content": "\u0000"`), `\u0000`},
		{message(`"content": ""`), "every message is empty"},
		{message(`"content": null`), `"content" must be`},
		{message(`"content": [{"type": "image_url"}]`), "--image"},
		{message(`"content": "a", "tool_calls": [{}]`), `item 1 of "tool_calls"`},
		{message(`"content": "a", "thinking": "b"`), `name it "reasoning_content"`},
	} {
		path := write(t, t.TempDir(), "p.jsonl", `{"text": "fine"}`+"\n"+c[0])
		wantError(t, []string{path}, nil, "p.jsonl", "line 2", c[1])
	}
	wantError(t, []string{write(t, t.TempDir(), "p.json", "[ ]")}, nil, "no prompt")
	wantError(t, []string{write(t, t.TempDir(), "p.json", "[\n{\n\"text\":\n'a'}]")}, nil, "line 4, item 1: not JSON")
	wantError(t, []string{"-"}, strings.NewReader(`{"messages": [{"role": "user", `), "not JSON")
}

func TestChanges(t *testing.T) {
	p := Prompt{Text: `a\n\t\"\'\\n\xc3\xa9\q\x`}
	must(t, Changes{Escape: true, Chat: true, System: "s"}.Apply(&p))
	want := Prompt{Messages: []Message{{Role: "system", Content: "s"}, {Role: "user", Content: "a\n\t\"'\\né\\q\\x"}}}
	if !reflect.DeepEqual(p, want) {
		t.Errorf("got %+v", p)
	}
	if (Changes{System: "other"}).Apply(&p) == nil || (Changes{Escape: true}).Apply(&Prompt{Text: `\xff`}) == nil {
		t.Error("a second system prompt, or a byte that is not text, was let by")
	}
}

func TestTheBuiltInTextChangesOnlyWithItsVersion(t *testing.T) {
	h := sha256.New()
	for _, p := range BuiltIn() {
		fmt.Fprintln(h, p.SHA256())
	}
	if got := fmt.Sprintf("v%d %.6x", builtInVersion, h.Sum(nil)); got != "v1 462f1ea5c166" {
		t.Errorf("it is %s; raise builtInVersion if the text has changed", got)
	}
}
