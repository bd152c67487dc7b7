package download

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// Lock takes the flock at path, and tells log if it has to wait for another
// process. The system releases the lock of a process that is killed.
func Lock(ctx context.Context, path string, log io.Writer) (io.Closer, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	// The umask decides, as for the other files of a cache that users may share.
	lock := flock.New(path, flock.SetPermissions(0o666))
	held, err := lock.TryLock()
	if err == nil && !held {
		fmt.Fprintf(log, "Waiting for another download, which holds %s\n", path)
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	if err != nil {
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	return lock, nil
}
