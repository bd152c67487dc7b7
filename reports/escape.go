package reports

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// A style makes text from a model, a prompt or a file name safe in a format.
type style func(string) string

// maxText is how many characters of such text a report for people shows.
const maxText = 400

// Printable writes control characters, invisible ones and bytes that are not
// UTF-8 as escapes such as \n and \x1b, so that a terminal only shows them.
func Printable(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if strconv.IsGraphic(r) && r != utf8.RuneError {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	// GitHub's runner obeys ##[command] anywhere in a line of its log.
	return strings.ReplaceAll(b.String(), "##[", `##\x5b`)
}

func clip(text string, limit int) string {
	// Converting only what can be shown keeps a huge text cheap.
	if runes := []rune(text[:min(len(text), (limit+1)*utf8.UTFMax)]); len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return text
}

// plain is the style of a terminal.
func plain(text string) string {
	return clip(Printable(text[:min(len(text), (maxText+1)*utf8.UTFMax)]), maxText)
}

// code is the style of Markdown. Only in a code span does GitHub leave alone
// all of markup, HTML, links, @names and #numbers.
func code(text string) string { return span(plain(text)) }

// span puts text that is already printable in a code span.
func span(text string) string {
	if text == "" {
		return ""
	}
	fence := "`"
	for strings.Contains(text, fence) {
		fence += "`"
	}
	if len(fence) > 1 {
		text = " " + text + " " // a renderer takes these off again
	}
	return fence + text + fence
}
