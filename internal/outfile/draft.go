package outfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// A Draft is a large new file that other processes can read before it has its name. It replaces
// nothing. Its errors do not name it.
//
// Where the system allows, it is in no folder, so that it goes with its process however that ends.
// Elsewhere it is in a TempFolder beside its name.
type Draft struct {
	*os.File // its Name is a path that other processes can open
	output   Output
	folder   *TempFolder // or nil
}

// NewDraft starts the file that is to be called path. The caller must Discard it, published or not.
func NewDraft(path string, perm fs.FileMode) (*Draft, error) {
	return newDraft(path, perm, createUnnamed)
}

func newDraft(path string, perm fs.FileMode, unnamed func(string, fs.FileMode) (*os.File, error)) (*Draft, error) {
	d := &Draft{output: Output{path: path, sort: New}}
	err := d.output.inspect()
	if err != nil {
		return nil, Cause(err)
	}
	dir, _ := filepath.Split(path) // Dir would take a ".." after a link for a step back
	if d.File, err = unnamed(dir+".", perm); err == nil {
		return d, nil
	}
	// A link from elsewhere needs the whole path, which Abs would clean.
	if !filepath.IsAbs(dir) {
		working, err := os.Getwd()
		if err != nil {
			return nil, Cause(err)
		}
		dir = working + string(os.PathSeparator) + dir
	}
	if d.folder, err = NewTempFolder(dir + "."); err != nil {
		return nil, Cause(err)
	}
	if d.File, err = os.OpenFile(d.folder.Path("draft"), os.O_RDWR|os.O_CREATE|os.O_EXCL, perm); err != nil {
		d.folder.Remove()
		return nil, Cause(err)
	}
	return d, nil
}

// Publish syncs the file and gives it its name. If that has been taken, the error is fs.ErrExist.
func (d *Draft) Publish() error {
	if d.folder != nil {
		return Cause(d.output.publish(d.File))
	}
	if err := d.Sync(); err != nil {
		return Cause(err)
	}
	err := linkUnnamed(d.File, d.output.path)
	if errors.Is(err, fs.ErrExist) {
		return existsError{}
	}
	return err
}

// Discard frees all that Publish has not named.
func (d *Draft) Discard() {
	_ = d.Close() // what was published has been synced
	if d.folder != nil {
		d.folder.Remove()
	}
}
