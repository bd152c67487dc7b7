package render

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/rangeprof/rangeprof/internal/render/words"
)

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

// Plain is the quote of a terminal.
func Plain(text string) string {
	return words.Clip(Printable(text[:min(len(text), (maxText+1)*utf8.UTFMax)]), maxText)
}

// Code is the quote of Markdown. Only in a code span does GitHub leave alone
// all of markup, HTML, links, @names and #numbers.
func Code(text string) string { return CodeSpan(Plain(text)) }

// CodeSpan puts text that is already printable in a code span.
func CodeSpan(text string) string {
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

// workflowCommand matches the start of a line that GitHub's runner would obey.
var workflowCommand = regexp.MustCompile(`(?m)^(\pZ*)::`)

func escapeWorkflowCommands(text []byte) []byte {
	return workflowCommand.ReplaceAll(text, []byte(`$1\x3a:`))
}
