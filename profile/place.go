package profile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// An Option says what Create does when its path is taken. Without one, that is
// an error.
type Option int

const (
	// Replace replaces the file at path, at the moment of Seal.
	Replace Option = iota + 1
	// FreshName takes the first free name of NAME.arrow, NAME-2.arrow and so on.
	// Runs that start together get different names.
	FreshName
)

const spoolSuffix = ".spool"

// A place is where a profile will appear.
type place struct {
	asked  string // the caller's path
	path   string
	option Option
}

// numbered returns path for 1, and path with -n before its extension after that.
func numbered(path string, n int) string {
	if n == 1 {
		return path
	}
	ext := filepath.Ext(path)
	return fmt.Sprintf("%s-%d%s", strings.TrimSuffix(path, ext), n, ext)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func createNew(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
}

// reserve settles p.path and creates the spool beside it.
func (p *place) reserve() (*os.File, error) {
	p.path = p.asked
	if err := p.checkTarget(); err != nil {
		return nil, err
	}
	for n := 1; ; n++ {
		name := numbered(p.path, n)
		if p.option == FreshName && exists(name) {
			continue
		}
		spool, err := createNew(name + spoolSuffix)
		switch {
		case errors.Is(err, fs.ErrExist): // another run's, alive or killed
		case err != nil || p.option != FreshName:
			return spool, err
		case exists(name): // the run that held this spool has just sealed
			remove(spool)
		default:
			p.path = name
			return spool, nil
		}
	}
}

func (p *place) checkTarget() error {
	if p.path == "" {
		return errors.New("the name is empty")
	}
	if p.option == FreshName || !exists(p.path) {
		return nil
	}
	if p.option != Replace {
		return fs.ErrExist
	}
	// A rename would put the profile in the place of a device or a link.
	if info, err := os.Stat(p.path); err != nil || !info.Mode().IsRegular() {
		return errors.New("it is not a regular file; name a file for the profile")
	}
	target, err := filepath.EvalSymlinks(p.path)
	if err == nil {
		p.path = target
	}
	return err
}

// publish gives a finished file its name.
func (p *place) publish(finished string) error {
	if p.option == Replace {
		return os.Rename(finished, p.path)
	}
	for n := 1; ; n++ {
		err := renameNew(finished, p.path)
		if p.option != FreshName || !errors.Is(err, fs.ErrExist) {
			return err
		}
		p.path = numbered(p.asked, n)
	}
}

// renameNew renames, but fails with fs.ErrExist rather than replace a file.
func renameNew(from, to string) error {
	switch err := os.Link(from, to); {
	case err == nil:
		_ = os.Remove(from) // the profile is in place either way
		return nil
	case exists(to):
		return fs.ErrExist
	}
	// FAT and some network mounts have no hard links. There, only the spool
	// keeps other runs off the name.
	return os.Rename(from, to)
}

// remove closes and deletes a file that is of no more use.
func remove(f *os.File) {
	_ = f.Close()
	_ = os.Remove(f.Name())
}

// cause strips the operation and path from an error of package os, for a
// message that names the file itself.
func cause(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	if e, ok := errors.AsType[*os.LinkError](err); ok {
		return e.Err
	}
	return err
}
