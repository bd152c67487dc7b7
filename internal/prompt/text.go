package prompt

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }

// decode gives valid UTF-8 with LF line ends, and no byte-order mark or final newline.
func decode(raw []byte) (string, error) {
	// Nop lets UTF-8 through unrepaired, with or without a mark, to be checked below.
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return "", fmt.Errorf("cannot decode it: %w; save it as UTF-8", err)
	}
	if at := bytes.IndexByte(decoded, 0); at >= 0 {
		return "", fmt.Errorf("line %d: a NUL byte, so this is binary data, or UTF-16 with no byte-order mark; "+
			"a prompt is text, saved as UTF-8", lineAt(decoded, at))
	}
	if at := firstInvalid(raw, decoded); at >= 0 {
		return "", fmt.Errorf("line %d: not valid Unicode text; save the file as UTF-8", lineAt(decoded, at))
	}
	lineEnd := "\r\n"
	if bytes.HasSuffix(decoded, []byte("\r")) && !bytes.Contains(decoded, []byte("\n")) {
		lineEnd = "\r" // as older Mac programs save
	}
	text := strings.TrimSuffix(strings.ReplaceAll(string(decoded), lineEnd, "\n"), "\n")
	if isBlank(text) {
		return "", errors.New("it is empty; give it some text")
	}
	if lfsPointer.MatchString(text) {
		return "", errors.New("it is a Git LFS pointer, not the file itself; get that with git lfs pull")
	}
	return text, nil
}

var lfsPointer = regexp.MustCompile(`^version https://(git-lfs|hawser)\.github\.com/spec/v1\n(ext-.*\n)*oid sha256:`)

var backslashEscape = regexp.MustCompile(`\\(?:[nrt'"\\]|x[[:xdigit:]]{2})`)

// unescape reads the escapes that llama.cpp does, and keeps any other backslash.
func unescape(text string) (string, error) {
	text = backslashEscape.ReplaceAllStringFunc(text, func(escape string) string {
		s, err := strconv.Unquote(`"` + escape + `"`)
		if err != nil {
			return escape[1:] // Go has no \' in a string
		}
		return s
	})
	if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return "", errors.New(`with -e, a \x escape gives a byte that is not text; mend it, or leave -e out`)
	}
	return text, nil
}

// firstInvalid gives the offset in decoded of the first thing that was not
// text, or -1. The UTF-16 decoder has no strict mode and writes U+FFFD for what
// it cannot read, so that character is only trusted in input that was UTF-8.
func firstInvalid(raw, decoded []byte) int {
	if utf8.Valid(raw) {
		return -1
	}
	if _, n, err := transform.Bytes(encoding.UTF8Validator, decoded); err != nil {
		return n
	}
	return bytes.IndexRune(decoded, utf8.RuneError)
}

func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:offset], []byte{'\n'})
}
