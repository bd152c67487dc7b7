package download

import (
	"context"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// partialSuffix ends the name of a file until it is whole.
const partialSuffix = ".rangeprof-partial"

// A File is something to download, and what it must turn out to be.
type File struct {
	URL     string
	Size    int64
	NewHash func() hash.Hash
	Digest  string // what the hash of the content must be, in hex
	// Progress, if set, is called with the number of bytes that have arrived.
	Progress func(done int64)
}

// Save downloads f to path. The caller holds a lock on path, so the temporary file can
// have a fixed name, and the next run goes on from what a failure or a kill left there.
func (c *Client) Save(ctx context.Context, f File, path string) error {
	p, err := openPartial(f, path+partialSuffix)
	if err != nil {
		return err
	}
	defer p.close()
	if p.resumed {
		fmt.Fprintf(c.log, "Resuming after %.0f MB\n", float64(p.size)/1e6)
	}
	// The parts of a resumed file may be of different versions, so it gets one more try from its start.
	for mayRestart := true; ; mayRestart = false {
		if err := c.complete(ctx, p); err != nil {
			return err
		}
		wrong := p.verify()
		if wrong == nil {
			return publish(p.out, path)
		}
		again := mayRestart && p.resumed
		if err := p.empty(); err != nil || !again {
			return errors.Join(wrong, err)
		}
		fmt.Fprintln(c.log, "Starting again, since the resumed download is not the published file")
	}
}

// complete fetches what p lacks. A try that gets further than any before it is no failure,
// so that a large file arrives over a link that often breaks.
func (c *Client) complete(ctx context.Context, p *partial) error {
	for p.size < p.Size {
		furthest := p.size
		err := c.retry(ctx, func() error {
			err := c.fetchRest(ctx, p)
			if p.size > furthest && !isLasting(err) {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) fetchRest(ctx context.Context, p *partial) error {
	err := c.get(ctx, p.URL, p.size, p.append)
	status, answered := errors.AsType[*StatusError](err)
	if errors.Is(err, errOtherRange) || answered && status.Code == http.StatusRequestedRangeNotSatisfiable {
		return c.get(ctx, p.URL, 0, p.append)
	}
	return err
}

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

// Replace makes path hold all that write writes, or leaves it as it was. The
// caller holds a lock on path.
func Replace(path string, write func(io.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	out, err := os.Create(path + partialSuffix)
	if err != nil {
		return err
	}
	defer os.Remove(out.Name())
	defer out.Close()
	if err := write(out); err != nil {
		return err
	}
	return publish(out, path)
}

// publish gives a finished file its name.
func publish(out *os.File, path string) error {
	if err := errors.Join(out.Sync(), out.Close()); err != nil {
		return err
	}
	return os.Rename(out.Name(), path)
}
