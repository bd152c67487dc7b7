package prompt

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"path/filepath"
	"regexp"
	"strings"
)

var (
	startsWithObject = regexp.MustCompile(`^[\s\[]*\{\s*"`)
	promptKey        = regexp.MustCompile(`(?i)"(text|prompt|messages|conversations?|role)"\s*:`)
	startsWithString = regexp.MustCompile(`^\s*\[\s*"`)
)

// isJSON decides by the extension. A pipe has none, so there the text decides.
func isJSON(name, text string) bool {
	switch strings.ToLower(filepath.Ext(name)) {
	case ".json", ".jsonl", ".ndjson", ".jsonc", ".json5":
		return true
	case "":
		return startsWithObject.MatchString(text) && promptKey.MatchString(text) ||
			startsWithString.MatchString(text) && json.Valid([]byte(text))
	}
	return false
}

// A jsonValue is a value of a file, or an item of an array at its top.
type jsonValue struct {
	raw  json.RawMessage
	line int // where it starts
	item int // from 1, or 0 outside an array
}

func (v jsonValue) locate(err error) error {
	if v.item > 0 {
		return fmt.Errorf("line %d, item %d: %w", v.line, v.item, err)
	}
	return fmt.Errorf("line %d: %w", v.line, err)
}

// jsonPrompts yields a prompt for each value, whether those are one to a line or not,
// and for each item of an array. It parses no further than it is asked to.
func jsonPrompts(name, text string) iter.Seq2[Prompt, error] {
	return func(yield func(Prompt, error) bool) {
		s := jsonScanner{text: text, decoder: json.NewDecoder(strings.NewReader(text)), line: 1}
		for {
			v, err := s.next()
			if errors.Is(err, io.EOF) {
				return
			}
			var p Prompt
			if err == nil {
				p, err = parseValue(v.raw)
			}
			if err == nil && p.mayHaveBadEscape() {
				err = checkEscapes(string(v.raw))
			}
			if err != nil {
				yield(p, v.locate(err))
				return
			}
			p.Name = fmt.Sprintf("%s:%d", name, v.line)
			if !yield(p, nil) {
				return
			}
		}
	}
}

type jsonScanner struct {
	text         string
	decoder      *json.Decoder
	offset, line int // of the latest value
	inArray      bool
	item         int
}

// next returns io.EOF after the last value.
func (s *jsonScanner) next() (jsonValue, error) {
	for {
		rest := strings.TrimLeft(s.text[s.decoder.InputOffset():], ", \t\r\n")
		start := len(s.text) - len(rest)
		s.line += strings.Count(s.text[s.offset:start], "\n")
		s.offset = start
		v := jsonValue{line: s.line}
		opens := !s.inArray && strings.HasPrefix(rest, "[") && !isTurnList(rest)
		closes := s.inArray && strings.HasPrefix(rest, "]")
		if opens || closes {
			if _, err := s.decoder.Token(); err != nil {
				return v, notJSON(err)
			}
			s.inArray = opens
			s.item = 0
			continue
		}
		if s.inArray {
			s.item++
			v.item = s.item
		}
		err := s.decoder.Decode(&v.raw)
		switch {
		case errors.Is(err, io.EOF) && s.inArray:
			return v, notJSON(io.ErrUnexpectedEOF)
		case err != nil && !errors.Is(err, io.EOF):
			v.line += linesBeforeError(rest)
			return v, notJSON(err)
		}
		return v, err
	}
}

// linesBeforeError finds a mistake inside the value that text starts with.
func linesBeforeError(text string) int {
	err := json.NewDecoder(strings.NewReader(text)).Decode(new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return strings.Count(text[:syntax.Offset-1], "\n")
	}
	return 0
}

func notJSON(err error) error {
	return fmt.Errorf("not JSON (%w); mend it, or name the file .txt to profile it as text", err)
}

// isTurnList reports whether text starts with an array of messages, which is one chat.
func isTurnList(text string) bool {
	decoder := json.NewDecoder(strings.NewReader(text))
	var first struct {
		record
		Role, From string
	}
	_, _ = decoder.Token() // the array's [
	_ = decoder.Decode(&first)
	return cmp.Or(first.Role, first.From) != "" && first.Messages == nil && first.Conversations == nil
}

// unmarshal gives its errors in JSON's words, not Go's.
func unmarshal(raw json.RawMessage, into any, what string) error {
	err := json.Unmarshal(raw, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s cannot be a JSON %s", cmp.Or(wrong.Field, what), wrong.Value)
	}
	return err
}

// mayHaveBadEscape reports whether p holds a character that a bad escape would leave.
func (p Prompt) mayHaveBadEscape() bool {
	return strings.ContainsAny(p.Text+fmt.Sprint(p.Messages, p.Request.Tools), "\x00\uFFFD")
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
