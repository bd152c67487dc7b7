package download

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// A File is something to download, and what it must turn out to be.
type File struct {
	URL    string
	Size   int64
	Hash   hash.Hash // gets the content
	Digest string    // what Hash must then give, in hex
	// Progress, if set, is called with the number of bytes received.
	Progress func(done int64)
}

// Save downloads f to path. The caller holds a lock on path, so the temporary
// file can have a fixed name, and the next try replaces what a kill left behind.
func (c *Client) Save(ctx context.Context, f File, path string) error {
	return c.get(ctx, f.URL, func(_ http.Header, body io.Reader) error {
		return Replace(path, func(out io.Writer) error { return f.copy(out, body) })
	})
}

func (f File) copy(out io.Writer, body io.Reader) error {
	all := io.MultiWriter(out, f.Hash, &progressWriter{report: f.Progress})
	n, err := io.Copy(all, io.LimitReader(body, f.Size+1))
	_, local := errors.AsType[*os.PathError](err)
	switch {
	case local:
		return err
	case err != nil:
		return fmt.Errorf("the download was cut off at %d of %d bytes (%w); run again", n, f.Size, err)
	case n < f.Size:
		return fmt.Errorf("the download was cut off at %d of %d bytes; run again", n, f.Size)
	case n > f.Size:
		return fmt.Errorf("the server sent more than the %d bytes it listed; run again", f.Size)
	}
	if got := hex.EncodeToString(f.Hash.Sum(nil)); !strings.EqualFold(got, f.Digest) {
		return fmt.Errorf("the download has the digest %s, not the published %s, and was discarded; run again",
			got, f.Digest)
	}
	return nil
}

type progressWriter struct {
	done   int64
	report func(int64)
}

func (w *progressWriter) Write(p []byte) (int, error) {
	w.done += int64(len(p))
	if w.report != nil {
		w.report(w.done)
	}
	return len(p), nil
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
	out, err := os.Create(path + ".rangeprof-partial")
	if err != nil {
		return err
	}
	defer os.Remove(out.Name())
	defer out.Close()
	if err := write(out); err != nil {
		return err
	}
	if err := errors.Join(out.Sync(), out.Close()); err != nil {
		return err
	}
	return os.Rename(out.Name(), path)
}
