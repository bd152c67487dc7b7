package chat

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// The groups are a tag's opening, what is inside, and its closing, for each of the three kinds.
var tagPattern = regexp.MustCompile(`(?s)(\{#[-+]?)(.*?)([-+]?#\})` +
	`|(\{%[-+]?)((?:` + stringPattern + `|[^"'])*?)([-+]?%\})` +
	`|(\{\{[-+]?)((?:` + stringPattern + `|\{(?:` + stringPattern + `|[^"'}])*\}|[^"'{])*?)(-?\}\})`)

// A tag is an expression, a statement or a comment, with the text before it.
type tag struct{ before, opening, code, closing string }

func (t tag) isExpression() bool { return strings.HasPrefix(t.opening, "{{") }
func (t tag) isStatement() bool  { return strings.HasPrefix(t.opening, "{%") }

// splitTags ends with a tag that has only the last text.
func splitTags(source string) (tags []tag) {
	end := 0
	for _, at := range tagPattern.FindAllStringSubmatchIndex(source, -1) {
		groups := slices.DeleteFunc(at[2:], func(i int) bool { return i < 0 })
		group := func(i int) string { return source[groups[2*i]:groups[2*i+1]] }
		tags = append(tags, tag{before: source[end:at[0]], opening: group(0), code: group(1), closing: group(2)})
		end = at[1]
	}
	return append(tags, tag{before: source[end:]})
}

// textBetween returns what Jinja keeps of the text between two tags, with trim_blocks and
// lstrip_blocks. The first tag of a template has an empty one before it.
func textBetween(previous, next tag) string {
	s := next.before
	lastLine := strings.LastIndex(s, "\n") + 1
	startsLine := lastLine > 0 || previous.closing == ""
	switch {
	case strings.HasSuffix(next.opening, "-"):
		s = strings.TrimRightFunc(s, unicode.IsSpace)
	case (next.opening == "{%" || next.opening == "{#") && startsLine && strings.TrimSpace(s[lastLine:]) == "":
		s = s[:lastLine]
	}
	switch {
	case strings.HasPrefix(previous.closing, "-"):
		s = strings.TrimLeftFunc(s, unicode.IsSpace)
	case previous.closing == "%}" || previous.closing == "#}":
		s = strings.TrimPrefix(s, "\n")
	}
	return s
}
