package outfile

import (
	"errors"
	"io/fs"
	"os"
)

// openStream opens a pipe, a terminal or the like. It returns nil for anything else.
func openStream(path string) (*os.File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil //nolint:nilerr // inspect says what is wrong with it
	}
	// If /dev/stdout leads to a file, what others have written there has to stay.
	if standard := standardStream(info); standard != nil {
		return standard, nil
	}
	if info.Mode()&(fs.ModeNamedPipe|fs.ModeCharDevice) == 0 && !isUnnamed(path, info) {
		return nil, nil
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
}

// standardStream returns stdout or stderr if that is the given file, or else nil.
func standardStream(info fs.FileInfo) *os.File {
	for _, standard := range []*os.File{os.Stdout, os.Stderr} {
		if other, err := standard.Stat(); err == nil && os.SameFile(info, other) {
			return standard
		}
	}
	return nil
}

// isUnnamed reports whether path leads to a file that is open but in no folder, as
// /dev/fd/3 can.
func isUnnamed(path string, info fs.FileInfo) bool {
	_, err := os.Lstat(followLinks(path))
	return info.Mode().IsRegular() && errors.Is(err, fs.ErrNotExist)
}
