package prompt

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"github.com/rangeprof/rangeprof/internal/chat"
)

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(t, os.WriteFile(path, []byte(content), 0o666))
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func asUTF16(order binary.AppendByteOrder, text string) string {
	var raw []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
		raw = order.AppendUint16(raw, unit)
	}
	return string(raw)
}

func wantPrompts(t *testing.T, paths []string, stdin io.Reader, want ...Prompt) {
	t.Helper()
	got, err := Read(paths, stdin)
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func wantError(t *testing.T, paths []string, stdin io.Reader, parts ...string) {
	t.Helper()
	got, err := Read(paths, stdin)
	for _, part := range parts {
		if got != nil || err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %d prompts and %v, want an error with %q", len(got), err, part)
		}
	}
}

func TestEveryEditorGivesTheSamePrompt(t *testing.T) {
	const text = " naïve 😀 C:\\new\\t <|im_start|>\n\n\tlast "
	record, err := json.Marshal(map[string]string{"text": text})
	must(t, err)
	crlf := func(s string) string { return strings.ReplaceAll(s+"\n", "\n", "\r\n") }
	for name, save := range map[string]func(string) string{
		"bare":     func(s string) string { return s },
		"newline":  func(s string) string { return s + "\n" },
		"crlf":     crlf,
		"cr":       func(s string) string { return strings.ReplaceAll(s+"\n", "\n", "\r") },
		"utf-8":    func(s string) string { return "\uFEFF" + crlf(s) },
		"utf-16le": func(s string) string { return asUTF16(binary.LittleEndian, crlf(s)) },
		"utf-16be": func(s string) string { return asUTF16(binary.BigEndian, s) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			paths := []string{write(t, dir, "a.txt", save(text)), "-", write(t, dir, "b.JSONL", save(string(record)))}
			wantPrompts(t, paths, iotest.OneByteReader(strings.NewReader(save(text))),
				Prompt{Name: "a.txt", Text: text},
				Prompt{Name: "stdin", Text: text},
				Prompt{Name: "b.JSONL:1", Text: text})
			if p, err := Literal(save(text)); err != nil || p.Text != text {
				t.Errorf("literal: got %+v, %v", p, err)
			}
		})
	}
}

func TestNothingElseChanges(t *testing.T) {
	for raw, want := range map[string]string{
		"a\n\n":    "a\n",
		"a\rb":     "a\rb",
		"a\uFFFDb": "a\uFFFDb",
		"a\uFEFFb": "a\uFEFFb",
	} {
		wantPrompts(t, []string{"-"}, strings.NewReader(raw), Prompt{Name: "stdin", Text: want})
	}
}

func TestFolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), ".named-though-hidden")
	for _, name := range []string{"b.txt", "a/z.md", "a/.swp", ".git/config", "c"} {
		write(t, dir, name, name)
	}
	must(t, os.Symlink(filepath.Dir(write(t, t.TempDir(), "far.txt", "far")), filepath.Join(dir, "d")))
	wantPrompts(t, []string{dir, filepath.Join(dir, "c")}, nil,
		Prompt{Name: "z.md", Text: "a/z.md"},
		Prompt{Name: "b.txt", Text: "b.txt"},
		Prompt{Name: "c", Text: "c"},
		Prompt{Name: "far.txt", Text: "far"},
		Prompt{Name: "c", Text: "c"})

	must(t, os.Symlink("..", filepath.Join(dir, "a", "up")))
	wantError(t, []string{dir}, nil, "a/up", "links back")
	wantError(t, []string{filepath.Dir(write(t, t.TempDir(), ".only", "x"))}, nil, "only hidden files")
}

func TestProcessSubstitution(t *testing.T) {
	r, w, err := os.Pipe()
	must(t, err)
	defer r.Close()
	text := strings.Repeat("more than a pipe holds ", 10_000)
	go func() {
		defer w.Close()
		fmt.Fprintln(w, text)
	}()
	name := fmt.Sprint(r.Fd())
	wantPrompts(t, []string{"/dev/fd/" + name}, nil, Prompt{Name: name, Text: text})
}

func TestJSONLines(t *testing.T) {
	path := write(t, t.TempDir(), "p.jsonl", `{"id": "\ud83d", "text": "kept\r\n", "messages": null}

{"text": "\ud83d\ude00 \ufffd \\ud83d \\u0000"}
{"messages": [{"role": "system", "content": ""}, {"role": "user", "tool_calls": null, "content": `+
		`[{"type": "text", "text": "a"}, {"type": "input_text", "text": "b"}]}]}
`)
	wantPrompts(t, []string{path}, nil,
		Prompt{Name: "p.jsonl:1", Text: "kept\r\n"},
		Prompt{Name: "p.jsonl:3", Text: "😀 \uFFFD \\ud83d \\u0000"},
		Prompt{Name: "p.jsonl:4", Messages: []Message{
			{Role: "system"}, {Role: "user", Content: "a\nb", Parts: []string{"a", "b"}},
		}})
}

func TestJSONLinesWithoutTheName(t *testing.T) {
	const record, other = `{"text": "a"}`, `{"city": "Oslo"}`
	wantPrompts(t, []string{"-", write(t, t.TempDir(), "p.txt", record), write(t, t.TempDir(), "p", other)},
		strings.NewReader(record+"\n"+record), Prompt{Name: "stdin:1", Text: "a"}, Prompt{Name: "stdin:2", Text: "a"},
		Prompt{Name: "p.txt", Text: record}, Prompt{Name: "p", Text: other})
}

func TestBadText(t *testing.T) {
	le := asUTF16(binary.LittleEndian, "ok\nab")
	for _, c := range [][2]string{
		{"", "empty"},
		{"\uFEFF \r\n\n", "empty"},
		{"version https://git-lfs.github.com/spec/v1\r\noid sha256:4d7a\r\nsize 12\r\n", "Git LFS pointer"},
		{"GGUF\x03\x00\x00\x00", "line 1: a NUL"},
		{le[2:], "UTF-16 with no byte-order mark"},
		{"\uFFFD\n\ncaf\xe9", "line 3: not valid"},
		{"\uFEFFok\n\xe2\x82", "line 2: not valid"},
		{le + "x", "line 2: not valid"},
		{le + "\x3d\xd8x\x00", "line 2: not valid"},
	} {
		wantError(t, []string{write(t, t.TempDir(), "bad.txt", c[0])}, nil, "bad.txt", c[1])
		if _, err := Literal(c[0]); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("literal %q: got %v, want %q", c[0], err, c[1])
		}
	}
	wantError(t, []string{"What is\x1b[2J this?"}, nil, `\x1b`, "use -p")
	wantError(t, []string{"-", "-"}, strings.NewReader("x"), "only once")
	wantError(t, []string{write(t, t.TempDir(), "p.jsonl", "\n\n")}, nil, "empty")
}

func TestOnlyTheStartOfALargeCorpusIsRead(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "a.json", `["one", "two", "three", not read`)
	write(t, dir, "b.txt", "\x00 not read")
	got, err := ReadStart([]string{dir}, nil, 2)
	if err != nil || len(got) != 3 || got[1].Text != "two" {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, c := range []struct{ name, input, text string }{
		{"a.txt", "ééééééé", "éééé"},
		{"a.txt", asUTF16(binary.LittleEndian, "ab😀😀"), "ab"},
		{"a.json", `["a", "bcdefg"]`, ""},
	} {
		r := reader{bytesLeft: 8, chunks: 5}
		must(t, r.addStream(c.name, strings.NewReader(c.input)))
		if last := r.prompts[len(r.prompts)-1]; !last.Cut || last.Text != c.text || !r.hasEnough() {
			t.Errorf("%q gives %+v", c.input, r.prompts)
		}
	}
}

func TestLimit(t *testing.T) {
	small := write(t, t.TempDir(), "small", "x")
	large := write(t, t.TempDir(), "large", "")
	must(t, os.Truncate(large, MaxBytes))
	wantError(t, []string{small, large}, nil, "large", "64 MiB")
	wantError(t, []string{"/dev/zero"}, nil, "64 MiB")
}

func TestSHA256(t *testing.T) {
	// The first example of FIPS 180.
	const want = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
	if got := (Prompt{Name: "any", Text: "abc"}).SHA256(); got != want {
		t.Errorf("got %s", got)
	}
	a := Prompt{Messages: []Message{{Role: "user", Content: "ab"}}}
	b := Prompt{Messages: []Message{{Role: "usera", Content: "b"}}}
	if a.SHA256() == b.SHA256() {
		t.Error("two chats have one hash")
	}
	// As released: printf 'user\0ab\0' | sha256sum
	a.Messages[0].Name = "ann"
	if got := a.SHA256(); got != "84a4d43248481e722ad2df16c20bb2869f8f624f3230dfa229a4b75c5acb08a4" {
		t.Errorf("got %s", got)
	}
	b = a
	b.Request.Tools = []chat.Tool{{Name: "tide"}}
	c := Prompt{Messages: []Message{{Role: "user", Content: "ab", Reasoning: "c"}}}
	if a.SHA256() == b.SHA256() || a.SHA256() == c.SHA256() {
		t.Error("tools or reasoning leave the hash as it is")
	}
}
