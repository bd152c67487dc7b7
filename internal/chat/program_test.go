package chat

import (
	"strings"
	"testing"
	"time"
)

var hello = []Message{{Role: "user", Content: "Hello"}}

func render(source string, messages []Message, request Request) (string, error) {
	now := time.Date(2025, time.March, 4, 15, 6, 7, 0, time.UTC)
	return NewRenderer(Model{Template: source, BOS: "<s>", EOS: "</s>"}, Options{Now: now}).Render(messages, request)
}

// The library by itself gets most of these wrong. The texts are those of Jinja2 3.1.6,
// set up as in transformers.
func TestTemplatesGiveJinjasText(t *testing.T) {
	request := Request{Variables: map[string]string{"d": `{"z": [1.0, 2e-7], "A": {}, "b": "<é's>"}`}}
	for _, c := range [][2]string{
		{"a {{ 1 }}{%- if true %}{{ 2 }}\nb{% endif %}", "a 12\nb"},
		{"a\r\n  {% if true %}\r\n  {%+ if true +%}\nb{# it's #}\n{% endif %}{% endif %}c\n", "a\n  \nbc"},
		{`{{ 'a\r' "\u00e9\d}}" }}`, "a\ré\\d}}"},
		{`{{ {'a': {'b': 1}}['a']['b'] }}`, "1"},
		{`{% set x = 'o' %}{% for i in [1, 2] %}{{ x }}{% set x = i %}{% endfor %}{{ x }}`, "ooo"},
		{`{{ d|tojson }}`, `{"z": [1.0, 2e-07], "A": {}, "b": "<é's>"}`},
		{`{{ d|tojson(indent=1) }}`, "{\n \"z\": [\n  1.0,\n  2e-07\n ],\n \"A\": {},\n \"b\": \"<é's>\"\n}"},
		{`{{ d|tojson(true, sort_keys=true, separators=(',', ':')) }}`, `{"A":{},"b":"<\u00e9's>","z":[1.0,2e-07]}`},
		{`{{ d }} {{ 'x' ~ d.z[0] }} {{ none|string }}`, `{'z': [1.0, 2e-07], 'A': {}, 'b': "<é's>"} x1.0 None`},
		{`{{ d|list|map('upper')|join }} {{ ['b', 'C', 'a']|sort|join }}`, "ZAB abC"},
		{`{% for k, v in {'b': 1, 'C': 2}|dictsort %}{{ k }}{% endfor %}`, "bC"},
		{`{{ [{'f': {'n': 'x'}}]|map(attribute='f.n')|join }}`, "x"},
		{`{{ 'a,b,c'.split(',', 1)[1] }} {{ '-'.join(['a', 'b']) }} {{ 'ab'.endswith(('x', 'b')) }}`, "b,c a-b True"},
		{`{{ '{} {n} {{}}'.format(1.0, n='x') }}`, "1.0 x {}"},
		{`{{ 'x' ~ 2 * 3 }} {{ '-' * (1 + 1) }} {{ 2 * 3 * 4 // 5 }}`, "x6 -- 4"},
		{`{{ true is sameas true }} {{ 'a' is sequence }}`, "True True"},
		{`{{ strftime_now('%-d %b 2006 %Y') }}`, "4 Mar 2006 2025"},
	} {
		if got, err := render(c[0], hello, request); got != c[1] || err != nil {
			t.Errorf("%q gives %q, %v; want %q", c[0], got, err, c[1])
		}
	}
}

func TestATemplateThatCannotBeRenderedIsAnError(t *testing.T) {
	for source, want := range map[string]string{
		`{{ raise_exception('Roles must alternate') }}`: "Roles must alternate",
		"a\n\n{% include 'b' %}":                        "line 3",
		"{{ 'a' }} {{ b":                                "not closed",
		"{% if true %}":                                 "unclosed",
		"{{ 1|unheard_of }}":                            "unheard_of",
		"{{ ['a']|map('title')|join }}":                 "title",
		"{{ 'a' * -1 }}":                                "misuses a value",
		"{{ strftime_now('%U') }}":                      "%U",
		"{{ nothing }}":                                 "no text",
		"{{ 'a' * 1000000000000 }}":                     "multiplies by more",
		"{{ 'a' * (1000 * 1000 * 1000) }}":              "multiplies by more",
		"{{ 'aa' * 1000000 }}":                          "writes 2000000 bytes",
	} {
		if got, err := render(source, hello, Request{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %.40q, %v; want an error with %q", source, got, err, want)
		}
	}
}

func TestWhatDoesNotEndIsGivenUp(t *testing.T) {
	_, err := limits{time: 10 * time.Millisecond, memory: 1 << 30}.run(0, func() (string, error) {
		<-t.Context().Done()
		return "", nil
	})
	if err == nil || !strings.Contains(err.Error(), "has not ended") {
		t.Errorf("got %v", err)
	}
}
