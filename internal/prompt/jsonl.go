package prompt

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// record is one line of a JSON Lines file. Other fields, such as an id or a
// label, describe the prompt and are no part of it.
type record struct {
	Text     *string `json:"text"`
	Messages []turn  `json:"messages"`
	Tools    []any   `json:"tools"`
}

// turn is a message of OpenAI's chat format.
type turn struct {
	Role    string `json:"role"`
	Content any    `json:"content"` // a string, or a list of typed parts

	// A chat template would render these, and a Message has no place for them.
	ToolCalls    []any  `json:"tool_calls"`
	FunctionCall any    `json:"function_call"`
	Reasoning    string `json:"reasoning_content"`
}

// isJSONLines decides by the extension. A pipe has none and .json is used for
// both forms, so there the first line decides.
func isJSONLines(name, text string) bool {
	switch strings.ToLower(filepath.Ext(name)) {
	case ".jsonl", ".ndjson":
		return true
	case "", ".json":
		first, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
		var rec record
		return json.Unmarshal([]byte(first), &rec) == nil && (rec.Text != nil || rec.Messages != nil)
	}
	return false
}

// jsonLines gives one prompt for each line that is not blank.
func jsonLines(name, text string) ([]Prompt, error) {
	var prompts []Prompt
	number := 0
	for line := range strings.Lines(text) {
		number++
		if isBlank(line) {
			continue
		}
		p, err := parseRecord(line)
		if err == nil && p.mayHaveBadEscape() {
			err = checkEscapes(line)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		p.Name = fmt.Sprintf("%s:%d", name, number)
		prompts = append(prompts, p)
	}
	return prompts, nil
}

func parseRecord(line string) (Prompt, error) {
	const form = `each line is one object, {"text": "..."} or {"messages": [{"role": "...", "content": "..."}]}`
	var rec record
	if err := json.Unmarshal([]byte(line), &rec); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return Prompt{}, fmt.Errorf("%s cannot be a JSON %s; %s", cmp.Or(wrong.Field, "a line"), wrong.Value, form)
		}
		return Prompt{}, fmt.Errorf("not JSON (%w); %s", err, form)
	}
	switch {
	case rec.Text != nil && rec.Messages != nil:
		return Prompt{}, errors.New(`it has both "text" and "messages"; keep the one to profile`)
	case rec.Text != nil && isBlank(*rec.Text):
		return Prompt{}, errors.New(`"text" is empty; fill it or remove the line`)
	case rec.Text != nil:
		return Prompt{Text: *rec.Text}, nil
	case len(rec.Messages) == 0:
		return Prompt{}, errors.New(`no "text" or "messages"; ` + form)
	case len(rec.Tools) > 0:
		return Prompt{}, unsupported(`"tools"`)
	}
	return chat(rec.Messages)
}

func chat(turns []turn) (Prompt, error) {
	var p Prompt
	empty := true
	for i, t := range turns {
		m, err := t.message()
		if err != nil {
			return Prompt{}, fmt.Errorf("message %d: %w", i+1, err)
		}
		empty = empty && isBlank(m.Content)
		p.Messages = append(p.Messages, m)
	}
	if empty {
		return Prompt{}, errors.New("every message is empty; fill one or remove the line")
	}
	return p, nil
}

// Chat templates compare roles exactly, and take "User" for some other speaker.
var roleName = regexp.MustCompile(`^[a-z][a-z0-9_-]*$`)

func (t turn) message() (Message, error) {
	switch {
	case t.Role == "":
		return Message{}, errors.New(`no "role"; add one, such as "user"`)
	case !roleName.MatchString(t.Role):
		return Message{}, fmt.Errorf(`the role %q is not a lower-case word, such as "user"`, t.Role)
	case len(t.ToolCalls) > 0 || t.FunctionCall != nil:
		return Message{}, unsupported("a tool call")
	case t.Reasoning != "":
		return Message{}, unsupported(`"reasoning_content"`)
	}
	switch content := t.Content.(type) {
	case string:
		return Message{t.Role, content}, nil
	case []any:
		text, err := joinParts(content)
		return Message{t.Role, text}, err
	}
	return Message{}, errors.New(`"content" must be a string or a list of text parts`)
}

// joinParts puts a newline between parts, as llama.cpp's server does.
func joinParts(parts []any) (string, error) {
	texts := make([]string, len(parts))
	for i, part := range parts {
		fields, _ := part.(map[string]any)
		kind, _ := fields["type"].(string)
		text, ok := fields["text"].(string)
		if !ok || (kind != "text" && kind != "input_text" && kind != "output_text") {
			const form = `{"type": "text", "text": "..."}`
			return "", fmt.Errorf("part %d, of type %q, is not %s; only text can be profiled", i+1, kind, form)
		}
		texts[i] = text
	}
	return strings.Join(texts, "\n"), nil
}

func unsupported(what string) error {
	return fmt.Errorf(`%s cannot go through the chat template; render the chat yourself and give it as "text"`, what)
}

// mayHaveBadEscape reports whether p holds a character that a bad escape would leave.
func (p Prompt) mayHaveBadEscape() bool {
	const marks = "\x00\uFFFD"
	return strings.ContainsAny(p.Text, marks) || slices.ContainsFunc(p.Messages, func(m Message) bool {
		return strings.ContainsAny(m.Content, marks)
	})
}

// escape matches one JSON escape, or a whole surrogate pair. Its group is set
// for a NUL, which would end a C string, and for half a pair, which
// encoding/json would silently turn into U+FFFD.
var escape = regexp.MustCompile(`(?i)\\(?:ud[89ab]..\\ud[c-f]..|(u0000|ud[89a-f]..)|.)`)

func checkEscapes(line string) error {
	for {
		at := escape.FindStringSubmatchIndex(line)
		if at == nil {
			return nil
		}
		if at[2] >= 0 {
			return fmt.Errorf("the escape %s is not a text character; remove it", line[at[0]:at[1]])
		}
		line = line[at[1]:]
	}
}
