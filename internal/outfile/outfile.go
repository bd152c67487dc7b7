// Package outfile writes the files that a user names. Each appears whole or not
// at all, replaces only an earlier file of its own sort, and keeps that file's mode.
package outfile

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// An Output is a path that may be written with a file of some Sort. Its errors do
// not name it, since the caller knows which flag did.
type Output struct {
	path string
	sort Sort
	// target is the path that any symbolic links lead to.
	target string
	// existing is the file that will be replaced, or nil.
	existing fs.FileInfo
	// stream is set if the path leads to something that has no contents to replace.
	stream *os.File
}

// Open refuses a path that Write would refuse, so that a mistyped name fails before
// any work is done. It leaves nothing on the disk.
func Open(path string, sort Sort) (*Output, error) {
	o := &Output{path: path, sort: sort}
	if err := o.open(); err != nil {
		return nil, Cause(err)
	}
	return o, nil
}

func (o *Output) open() (err error) {
	if o.path == "" {
		return errors.New("the name is empty")
	}
	if o.sort.Streams {
		o.stream, err = openStream(o.path)
		if o.stream != nil || err != nil {
			return err
		}
	}
	if err := o.inspect(); err != nil {
		return err
	}
	// Only a try shows whether the folder takes a new file.
	trial, err := o.createBeside()
	if err != nil {
		return err
	}
	return errors.Join(trial.Close(), os.Remove(trial.Name()))
}

// Target returns the path of the file itself, past any symbolic links.
func (o *Output) Target() string { return o.target }

// Perm returns the permissions for a new file that holds the same data, so that
// no more people can read that than can read the output.
func (o *Output) Perm() fs.FileMode {
	if o.existing == nil {
		return 0o666
	}
	return o.existing.Mode().Perm() | 0o600
}

// Write has fill write a temporary file, and gives that the output's name if fill
// returns nil. Fill may seek, and may read the file back by its Name to check it,
// unless the sort Streams. It must not close the file.
func (o *Output) Write(fill func(*os.File) error) error {
	if o.stream != nil {
		return withoutName(fill(o.stream), o.stream)
	}
	if err := o.inspect(); err != nil {
		return Cause(err)
	}
	file, err := o.createBeside()
	if err != nil {
		return Cause(err)
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := fill(file); err != nil {
		return withoutName(err, file)
	}
	return Cause(o.publish(file))
}

// Close ends a stream, so that its reader does not wait for ever.
func (o *Output) Close() {
	if o.stream != nil && o.stream != os.Stdout && o.stream != os.Stderr {
		_ = o.stream.Close() // nothing is buffered
	}
}

// Write is Open, Output.Write and Close in one.
func Write(path string, sort Sort, fill func(*os.File) error) error {
	o, err := Open(path, sort)
	if err != nil {
		return err
	}
	defer o.Close()
	return o.Write(fill)
}

// Bytes returns a fill for Write that writes data.
func Bytes(data []byte) func(*os.File) error {
	return func(file *os.File) error {
		_, err := file.Write(data)
		return err
	}
}

// createBeside makes a temporary file from which a rename can reach the target.
func (o *Output) createBeside() (*os.File, error) {
	dir, _ := filepath.Split(o.target) // Dir would take a ".." after a link for a step back
	return os.OpenFile(dir+".rangeprof-"+rand.Text(), os.O_RDWR|os.O_CREATE|os.O_EXCL, o.Perm())
}

func (o *Output) publish(file *os.File) error {
	// A crash must not leave the name on a file that never reached the disk.
	if err := file.Sync(); err != nil {
		return err
	}
	// Filling and syncing can take minutes, in which anything may take the name.
	if err := o.inspect(); err != nil {
		return err
	}
	if o.existing != nil {
		if err := copyModeAndOwner(file, o.existing); err != nil {
			return err
		}
	}
	if err := file.Close(); err != nil {
		return err
	}
	if o.existing == nil {
		if os.Link(file.Name(), o.target) == nil { // unlike a rename, it replaces nothing
			return nil
		}
		// The name has just been taken, or there are no hard links, as on FAT.
		if err := o.inspect(); err != nil {
			return err
		}
	}
	return os.Rename(file.Name(), o.target)
}

// copyModeAndOwner gives a file the mode of the one that it replaces, and its owner if it may.
func copyModeAndOwner(file *os.File, existing fs.FileInfo) error {
	copyOwner(file, existing)
	info, err := file.Stat()
	if err != nil || info.Mode() == existing.Mode() { // as on a disk that has no modes to change
		return err
	}
	return file.Chmod(existing.Mode())
}

// withoutName keeps the name of a temporary file out of an error about it.
func withoutName(err error, file *os.File) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok && e.Path == file.Name() {
		return Cause(e.Err)
	}
	return err
}

// Cause strips the operation and path from an error of package os, for a message
// that names the file itself.
func Cause(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	if e, ok := errors.AsType[*os.LinkError](err); ok {
		return e.Err
	}
	return err
}
