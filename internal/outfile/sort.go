package outfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// A Sort is what an output is, and so what it may replace.
type Sort struct {
	Name string // such as "a profile"
	// Is recognizes an earlier file of the sort. An empty one, as from mktemp, is
	// replaced without asking.
	Is func(Contents) bool
	// Streams says that the output may also go to a pipe, a terminal or /dev/null.
	Streams bool
}

// New is the sort that replaces nothing. A name that is taken gives fs.ErrExist.
var New = Sort{}

// Contents are those of an existing file.
type Contents struct {
	*io.SectionReader
	// Head and Tail are its first and last 256 KiB, or all of it.
	Head, Tail []byte
}

const (
	sampleBytes = 256 << 10
	maxLinks    = 40 // as on Linux
)

// existsError is fs.ErrExist with the next step.
type existsError struct{}

func (existsError) Error() string { return "it exists; name a new file" }
func (existsError) Unwrap() error { return fs.ErrExist }

// inspect sets target and existing, or says why the path may not be written now.
func (o *Output) inspect() error {
	o.target = o.path
	o.existing = nil
	_, err := os.Lstat(o.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case o.sort.Is == nil:
		return existsError{}
	}
	o.target = followLinks(o.path)
	info, err := os.Stat(o.path)
	switch {
	case errors.Is(err, fs.ErrNotExist): // a link to a file that is yet to be made
		return nil
	case err != nil:
		return err
	case info.IsDir():
		return errors.New("it is a folder; name a file")
	case !info.Mode().IsRegular() || isUnnamed(o.path, info):
		return errors.New("it is not a regular file; name one")
	case standardStream(info) != nil:
		return errors.New("this command's own output goes there; name another file")
	}
	o.existing = info
	return o.checkExisting()
}

func (o *Output) checkExisting() error {
	if o.existing.Size() > 0 {
		same, err := o.sort.recognizes(o.target)
		if err != nil {
			return err
		}
		if !same {
			return fmt.Errorf("it would overwrite a file that is not %s; name another file, or delete that one",
				o.sort.Name)
		}
	}
	// A rename checks only the folder's permissions, so check the file's. Root can open any file.
	file, err := os.OpenFile(o.target, os.O_WRONLY, 0)
	if err == nil {
		err = file.Close()
	}
	if errors.Is(err, fs.ErrPermission) || o.existing.Mode()&0o222 == 0 {
		return errors.New("it is read-only; name another file, or make that one writable")
	}
	return err
}

func (s Sort) recognizes(path string) (bool, error) {
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return false, err
	}
	length := min(size, sampleBytes)
	c := Contents{io.NewSectionReader(file, 0, size), make([]byte, length), make([]byte, length)}
	if _, err := file.ReadAt(c.Head, 0); err != nil {
		return false, err
	}
	if _, err := file.ReadAt(c.Tail, size-length); err != nil {
		return false, err
	}
	return s.Is(c), nil
}

// followLinks returns where a path leads, whether or not a file is there.
func followLinks(path string) string {
	for range maxLinks {
		next, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(next) {
			dir, _ := filepath.Split(path)
			next = dir + next
		}
		path = next
	}
	return path
}
