package outfile

import (
	"crypto/rand"
	"os"
	"strings"

	"github.com/gofrs/flock"
)

const (
	tempFolderPrefix = ".rangeprof-draft-"
	lockName         = "lock"
)

// A TempFolder is a hidden, private folder that is locked while its process lives. If that is killed,
// the next TempFolder to be made beside it removes it.
type TempFolder struct {
	path string
	lock *flock.Flock
}

// NewTempFolder makes a folder in parent.
func NewTempFolder(parent string) (*TempFolder, error) {
	removeAbandoned(parent)
	f := tempFolderAt(parent, tempFolderPrefix+rand.Text(), os.O_CREATE)
	if err := os.Mkdir(f.path, 0o700); err != nil {
		return nil, err
	}
	_, _ = f.lock.TryLock() // on a disk with no locks, nobody else gets this one either
	return f, nil
}

func tempFolderAt(parent, name string, lockFlag int) *TempFolder {
	f := &TempFolder{path: parent + string(os.PathSeparator) + name}
	f.lock = flock.New(f.Path(lockName), flock.SetFlag(os.O_RDWR|lockFlag)) // NFS locks only what may be written
	return f
}

// Path returns the path of a file in the folder.
func (f *TempFolder) Path(name string) string { return f.path + string(os.PathSeparator) + name }

// Remove deletes the folder and all in it.
func (f *TempFolder) Remove() {
	_ = f.lock.Close()
	_ = os.RemoveAll(f.path) // or else a later run does
}

func removeAbandoned(parent string) {
	entries, _ := os.ReadDir(parent) // what cannot be listed stays
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), tempFolderPrefix) {
			continue
		}
		f := tempFolderAt(parent, entry.Name(), 0)
		files, _ := os.ReadDir(f.path)
		if len(files) < 2 { // its owner may be just about to lock it
			continue
		}
		abandoned, _ := f.lock.TryLock()
		if abandoned {
			f.Remove()
		}
	}
}
