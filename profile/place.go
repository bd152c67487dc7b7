package profile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/apache/arrow/go/v17/arrow/ipc"

	"github.com/rangeprof/rangeprof/internal/outfile"
	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

// An Option says what Create does when its path is taken. Without one, that is
// an error.
type Option int

const (
	// Replace replaces an earlier profile at path, at the moment of Seal, and keeps
	// its mode. Any other file there is an error, unless it is empty.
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

// replaceable says what the profile may replace.
func (p *place) replaceable() outfile.Sort {
	if p.option != Replace {
		return outfile.New
	}
	return outfile.Sort{Name: "a profile", Is: isProfile}
}

// isProfile takes one that is damaged or cut short too, since it has to be made
// again. A spool is none: it is the only copy of a killed run, or a live run's.
func isProfile(c outfile.Contents) bool {
	facts, err := arrowfile.LeadingMetadata(c, c.Size(), metadataKey)
	return bytes.HasPrefix(c.Head, ipc.Magic) && err == nil && facts != nil
}

// reserve settles p.path and creates the spool beside it.
func (p *place) reserve() (*os.File, error) {
	if p.asked == "" {
		return nil, errors.New("the name is empty")
	}
	p.path = p.asked
	perm := fs.FileMode(0o666)
	if p.option != FreshName {
		out, err := outfile.Open(p.path, p.replaceable())
		if err != nil {
			return nil, err
		}
		p.path = out.Target()
		perm = out.Perm()
	}
	for n := 1; ; n++ {
		name := numbered(p.path, n)
		if p.option == FreshName && exists(name) {
			continue
		}
		spool, err := os.OpenFile(name+spoolSuffix, os.O_RDWR|os.O_CREATE|os.O_EXCL, perm)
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

// publish has fill write the profile, and gives that its name.
func (p *place) publish(fill func(*os.File) error) error {
	for n := 1; ; n++ {
		err := outfile.Write(p.path, p.replaceable(), fill)
		if p.option != FreshName || !errors.Is(err, fs.ErrExist) {
			return err
		}
		p.path = numbered(p.asked, n)
	}
}

// remove closes and deletes a file that is of no more use.
func remove(f *os.File) {
	_ = f.Close()
	_ = os.Remove(f.Name())
}
