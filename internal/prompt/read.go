package prompt

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/rangeprof/rangeprof/internal/outfile"
)

// MaxBytes is the most that Read takes from all its inputs together: 64 MiB,
// about 16 million tokens of English.
const MaxBytes = 64 << 20

// maxTextBytes is the most that ReadText takes. The largest real templates have 40 KiB.
const maxTextBytes = 4 << 20

var errTooLarge = fmt.Errorf("the prompts exceed the limit of %d MiB; "+
	"take their start with --chunks N, or profile them in several runs", MaxBytes>>20)

// Read gives the prompts of paths, in order. A path is a text file, a JSON or JSON
// Lines file, a folder of those, or "-" for stdin. Each input is read once from start
// to end, so pipes work.
func Read(paths []string, stdin io.Reader) ([]Prompt, error) { return ReadStart(paths, stdin, 0) }

// ReadStart is Read for a run of only so many chunks, or all if that is 0. The inputs may
// then be of any size. It gives one prompt more than can be needed, if there is one, and a
// text that goes on past MaxBytes is marked as Cut.
func ReadStart(paths []string, stdin io.Reader, chunks int) ([]Prompt, error) {
	r := reader{stdin: stdin, bytesLeft: MaxBytes, chunks: chunks}
	for _, path := range paths {
		if err := r.add(path); err != nil {
			return nil, err
		}
	}
	return r.prompts, nil
}

type reader struct {
	stdin     io.Reader // nil once it has been read
	bytesLeft int64     // of MaxBytes
	chunks    int
	prompts   []Prompt
}

// hasEnough relies on each prompt making at least one chunk.
func (r *reader) hasEnough() bool {
	return r.chunks > 0 && (len(r.prompts) > r.chunks || r.bytesLeft < 0)
}

func (r *reader) add(path string) error {
	if path == "-" {
		stdin := r.stdin
		if stdin == nil {
			return errors.New(`prompt "-": standard input can be read only once; name it once`)
		}
		r.stdin = nil
		return withInputName("stdin", r.addStream("stdin", stdin))
	}
	if path == "" {
		return errors.New("--prompt is empty; name a file, or leave the flag out to profile the built-in text")
	}
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return withInputName(path, errors.New("no such file or folder; for literal text use -p"))
	}
	if err != nil {
		return withInputName(path, err)
	}
	if !info.IsDir() {
		return withInputName(path, r.addFile(path, info))
	}
	before := len(r.prompts)
	if err := r.addFolder(path, []fs.FileInfo{info}); err != nil {
		return err
	}
	if len(r.prompts) == before && !r.hasEnough() {
		err = errors.New("the folder is empty, or has only hidden files; put text or .jsonl files in it")
		return withInputName(path, err)
	}
	return nil
}

// addFolder follows symbolic links, which filepath.WalkDir would silently
// skip. parents holds the folders being read, to catch a link back to one.
func (r *reader) addFolder(dir string, parents []fs.FileInfo) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return withInputName(dir, err)
	}
	for _, entry := range entries {
		if r.hasEnough() {
			break
		}
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		info, err := os.Stat(path)
		switch {
		case err != nil:
			err = withInputName(path, err)
		case info.Mode().IsRegular():
			err = withInputName(path, r.addFile(path, info))
		case !info.IsDir():
			// Opening a pipe that nobody writes to would hang the run.
			err = errors.New("not a regular file; move it out of the folder, or name it by itself")
			err = withInputName(path, err)
		case slices.ContainsFunc(parents, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
			err = withInputName(path, errors.New("it links back to a folder above it; remove the link"))
		default:
			err = r.addFolder(path, append(parents, info))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) addFile(path string, info fs.FileInfo) error {
	if info.Size() > r.bytesLeft && r.chunks == 0 {
		return errTooLarge
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return r.addStream(filepath.Base(path), f)
}

func (r *reader) addStream(name string, in io.Reader) error {
	if r.hasEnough() {
		return nil
	}
	raw, err := io.ReadAll(io.LimitReader(in, r.bytesLeft+1))
	if err != nil {
		return err
	}
	r.bytesLeft -= int64(len(raw))
	cut := r.bytesLeft < 0
	if cut && r.chunks == 0 {
		return errTooLarge
	}
	text, err := decode(raw)
	for short := 1; cut && err != nil && short < min(len(raw), utf8.UTFMax); short++ {
		text, err = decode(raw[:len(raw)-short]) // the cut may have split a character
	}
	switch {
	case err != nil:
		return err
	case isJSON(name, text):
		return r.addJSON(name, text, cut)
	}
	r.prompts = append(r.prompts, Prompt{Name: name, Text: text, Cut: cut})
	return nil
}

func (r *reader) addJSON(name, text string, cut bool) error {
	before := len(r.prompts)
	for p, err := range jsonPrompts(name, text) {
		if cut && errors.Is(err, io.ErrUnexpectedEOF) {
			break
		}
		if err != nil {
			return err
		}
		r.prompts = append(r.prompts, p)
		if r.chunks > 0 && len(r.prompts) > r.chunks {
			return nil
		}
	}
	switch {
	case cut:
		r.prompts = append(r.prompts, Prompt{Name: name, Cut: true}) // stands for what was not read
	case len(r.prompts) == before:
		return errors.New("it holds no prompt; " + recordForm)
	}
	return nil
}

// ReadText reads a system prompt or a template, by the rules of a text file.
func ReadText(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", outfile.Cause(err)
	}
	defer f.Close()
	raw, err := io.ReadAll(io.LimitReader(f, maxTextBytes+1))
	if err != nil {
		return "", outfile.Cause(err)
	}
	if len(raw) > maxTextBytes {
		return "", fmt.Errorf("it exceeds the limit of %d MiB; check that it is the right file", maxTextBytes>>20)
	}
	return decode(raw)
}

// withInputName names the input in err, once, and quoted because a file name can hold
// terminal escapes. A nil err stays nil.
func withInputName(path string, err error) error {
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("prompt %q: %w", path, err)
}
