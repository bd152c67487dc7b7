//go:build cgo

package attach

import (
	"bytes"
	"debug/elf"
	"io"
	"os"
	"slices"
	"sync"
)

// ggmlMarker is in the error message of a ggml context that is full, so every copy of ggml has
// it, stripped or not, and no program that only links to one does. It is put together
// at run time, or rangeprof would have it too.
var ggmlMarker = slices.Concat([]byte("not enough space in the "), []byte("context's memory pool"))

// maxSearchBytes bounds the search of a file that has no table of sections. A
// llamafile has its code first, and then gigabytes of weights.
const maxSearchBytes = 256 << 20

// A ggmlFinder searches files of code for a copy of ggml, each once, in the background.
type ggmlFinder struct {
	files     map[string][]*codeFile // by path
	work      sync.WaitGroup
	searching sync.Mutex // one search at a time leaves the cores to the program
}

// A codeFile is a program or a library.
type codeFile struct {
	info    os.FileInfo
	hasGGML bool // valid after wait
}

// unreadable stands for a file that could not be opened.
var unreadable = &codeFile{}

// examine opens the file at once, since a temporary one may soon be gone.
func (f *ggmlFinder) examine(path string) *codeFile {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return unreadable
	}
	for _, known := range f.files[path] {
		if os.SameFile(known.info, info) && known.info.ModTime().Equal(info.ModTime()) {
			return known
		}
	}
	file, err := os.Open(path)
	if err != nil {
		return unreadable
	}
	if f.files == nil {
		f.files = map[string][]*codeFile{}
	}
	found := &codeFile{info: info}
	f.files[path] = append(f.files[path], found)
	f.work.Go(func() {
		defer file.Close()
		f.searching.Lock()
		defer f.searching.Unlock()
		found.hasGGML = contains(constantsOf(file), ggmlMarker)
	})
	return found
}

// knows reports whether a file at this path has been examined.
func (f *ggmlFinder) knows(path string) bool { return f.files[path] != nil }

func (f *ggmlFinder) wait() { f.work.Wait() }

// constantsOf returns the part of a file of code that has its strings.
func constantsOf(file *os.File) io.Reader {
	if object, err := elf.NewFile(file); err == nil && object.Section(".rodata") != nil {
		return object.Section(".rodata").Open()
	}
	return io.LimitReader(file, maxSearchBytes)
}

func contains(r io.Reader, text []byte) bool {
	buffer := make([]byte, 256<<10)
	kept := 0
	for {
		n, err := io.ReadFull(r, buffer[kept:])
		if bytes.Contains(buffer[:kept+n], text) {
			return true
		}
		if err != nil {
			return false
		}
		kept = copy(buffer, buffer[len(buffer)-len(text):]) // the text may lie across two reads
	}
}

func isELF(path string) bool {
	object, err := elf.Open(path)
	if err != nil {
		return false
	}
	object.Close()
	return true
}
