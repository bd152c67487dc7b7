package chat

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
)

// parseJSON keeps the order of keys, which templates print.
func parseJSON(text string) (jinja.Value, error) {
	if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
		return jinja.Undefined(), err
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return nextValue(decoder), nil
}

// nextValue reads from valid JSON, so no token fails.
func nextValue(decoder *json.Decoder) (value jinja.Value) {
	token, _ := decoder.Token()
	switch token {
	case json.Delim('['):
		value = jinja.NewList(nil)
		for decoder.More() {
			value.AsList().Append(nextValue(decoder))
		}
	case json.Delim('{'):
		value = jinja.NewDict()
		for decoder.More() {
			key := nextValue(decoder).AsString()
			value.AsDict().Set(key, nextValue(decoder))
		}
	default:
		return jinja.FromGoValue(token)
	}
	_, _ = decoder.Token()
	return value
}

// A notation writes values as Python's json.dumps or repr does.
type notation struct {
	scalar       func(jinja.Value) string
	comma, colon string
	indent       string // of one level
	newline      string // empty for all on one line
	sortKeys     bool
}

func (n notation) write(v jinja.Value) string {
	inner := n
	if n.newline != "" {
		inner.newline += n.indent
	}
	var items []string
	brackets := "[]"
	switch {
	case v.IsList():
		for _, item := range v.AsList().Items {
			items = append(items, inner.write(item))
		}
	case v.IsDict():
		brackets = "{}"
		keys := v.AsDict().OrderedKeys()
		if n.sortKeys {
			slices.Sort(keys)
		}
		for _, key := range keys {
			items = append(items, n.scalar(jinja.NewString(key))+n.colon+inner.write(v.AsDict().Data[key]))
		}
	default:
		return n.scalar(v)
	}
	if items == nil {
		return brackets
	}
	return brackets[:1] + inner.newline + strings.Join(items, n.comma+inner.newline) + n.newline + brackets[1:]
}

// toJSON is the filter that llama.cpp and transformers put in the place of Jinja's.
func toJSON(a arguments) (jinja.Value, error) {
	n := notation{scalar: jsonScalar, comma: ", ", colon: ": ", sortKeys: a.get(4, "sort_keys").IsTruthy()}
	if indent := a.get(2, "indent"); indent.IsInt() {
		n.indent = strings.Repeat(" ", int(indent.AsInt()))
		n.newline = "\n"
		n.comma = ","
	}
	if separators := a.get(3, "separators"); separators.IsList() {
		n.comma = separators.AsList().Get(0).AsString()
		n.colon = separators.AsList().Get(1).AsString()
	}
	text := n.write(a.subject())
	if a.get(1, "ensure_ascii").IsTruthy() {
		text = escapeToASCII(text)
	}
	return jinja.NewString(text), nil
}

func escapeToASCII(text string) string {
	var ascii []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		if unit < 0x80 {
			ascii = append(ascii, byte(unit))
		} else {
			ascii = fmt.Appendf(ascii, `\u%04x`, unit)
		}
	}
	return string(ascii)
}

func jsonScalar(v jinja.Value) string {
	switch {
	case v.IsString():
		return quote(v.AsString())
	case v.IsNumber(), v.IsBool():
		return strings.ToLower(pythonScalar(v))
	}
	return "null"
}

// quote writes a JSON string.
func quote(s string) string {
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s) // any string can be encoded
	return strings.TrimSuffix(b.String(), "\n")
}

var pythonEscapes = strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`, "\t", `\t`)

func pythonScalar(v jinja.Value) string {
	switch {
	case v.IsString():
		s := pythonEscapes.Replace(v.AsString())
		if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
			return `"` + s + `"`
		}
		return "'" + strings.ReplaceAll(s, "'", `\'`) + "'"
	case v.IsFloat():
		f := v.AsFloat()
		if f != 0 && (math.Abs(f) < 1e-4 || math.Abs(f) >= 1e16) {
			return strconv.FormatFloat(f, 'e', -1, 64)
		}
		if f == math.Trunc(f) {
			return strconv.FormatFloat(f, 'f', 1, 64)
		}
		return strconv.FormatFloat(f, 'f', -1, 64)
	}
	return v.String()
}

// str is Python's.
func str(v jinja.Value) string {
	switch {
	case v.IsUndefined():
		return ""
	case v.IsString():
		return v.AsString()
	}
	return notation{scalar: pythonScalar, comma: ", ", colon: ": "}.write(v)
}
