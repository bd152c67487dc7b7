package words

import (
	"regexp"
	"strings"
	"unicode/utf8"
)

// Fill joins phrases with a separator and a space, and starts a new line
// before one that would not fit. A phrase stays whole, since the spaces in a
// token's text matter.
func Fill(phrases []string, separator string, width int) string {
	var b strings.Builder
	used := 0
	for i, phrase := range phrases {
		if i < len(phrases)-1 {
			phrase += separator
		}
		length := utf8.RuneCountInString(phrase)
		switch {
		case i == 0:
		case used+1+length > width:
			b.WriteByte('\n')
			used = 0
		default:
			b.WriteByte(' ')
			used++
		}
		b.WriteString(phrase)
		used += length
	}
	return b.String()
}

// wordPattern takes a quoted token as part of one word.
var wordPattern = regexp.MustCompile(`("(\\.|[^"\\]){0,100}"|\S)+`)

// Wrap breaks text between words, into lines of at most width characters.
func Wrap(text string, width int) string { return Fill(wordPattern.FindAllString(text, -1), "", width) }

// Clip cuts text to limit characters, the last of them an ellipsis.
func Clip(text string, limit int) string {
	// Converting only what can be shown keeps a huge text cheap.
	runes := []rune(text[:min(len(text), (limit+1)*utf8.UTFMax)])
	if len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return text
}
