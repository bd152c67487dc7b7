package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/rangeprof/rangeprof/internal/download"
)

// A hubCache is one repository in the Hugging Face layout: contents in
// blobs/DIGEST, links to them in snapshots/COMMIT/PATH, and the commit of each
// branch in refs/BRANCH.
type hubCache struct {
	root, folder string
}

func (c hubCache) String() string { return c.path() }

func (c hubCache) path(below ...string) string {
	return filepath.Join(c.root, c.folder, filepath.Join(below...))
}

// lock takes the lock that llama.cpp and huggingface_hub take for the same blob.
func (c hubCache) lock(ctx context.Context, name string, log io.Writer) (io.Closer, error) {
	return download.Lock(ctx, filepath.Join(c.root, ".locks", c.folder, name+".lock"), log)
}

// commit gives that of the main branch, or else of another, or "".
func (c hubCache) commit() string {
	branches, _ := fs.Glob(os.DirFS(c.path("refs")), "*") // the pattern is valid
	for _, name := range append([]string{"main"}, branches...) {
		text, _ := os.ReadFile(c.path("refs", name)) // no file, no commit
		if commit := strings.TrimSpace(string(text)); sha1Hex.MatchString(commit) {
			return commit
		}
	}
	return ""
}

// walk visits the files of the current snapshot.
func (c hubCache) walk(visit func(name, path string)) {
	commit := c.commit()
	if commit == "" {
		return
	}
	// What cannot be read is not cached.
	_ = fs.WalkDir(os.DirFS(c.path("snapshots", commit)), ".", func(name string, _ fs.DirEntry, _ error) error {
		visit(name, c.path("snapshots", commit, name))
		return nil
	})
}

// store gets whichever of files the cache lacks, and gives the path of the first.
func (c hubCache) store(ctx context.Context, r *remote, files []file, o Options) (string, error) {
	for _, f := range files {
		if err := c.storeFile(ctx, r, f, o); err != nil {
			return "", fmt.Errorf("%q: %w", f.Path, err)
		}
	}
	lock, err := c.lock(ctx, "refs", io.Discard)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	// Last, so that a failed download does not hide the snapshot that was there.
	err = download.Replace(c.path("refs", r.branch), func(w io.Writer) error {
		_, err := io.WriteString(w, r.commit)
		return err
	})
	return c.path("snapshots", r.commit, files[0].Path), err
}

func (c hubCache) storeFile(ctx context.Context, r *remote, f file, o Options) error {
	link := c.path("snapshots", r.commit, f.Path)
	if hasSize(link, f.Size) {
		return nil
	}
	source, err := r.source(f)
	if err != nil {
		return err
	}
	lock, err := c.lock(ctx, source.Digest, o.Log)
	if err != nil {
		return err
	}
	defer lock.Close()
	if hasSize(link, f.Size) {
		return nil
	}
	blob := c.path("blobs", source.Digest)
	if !hasSize(blob, f.Size) {
		fmt.Fprintf(o.Log, "Downloading %q (%.0f MB) from %s into %s\n",
			f.Path, float64(f.Size)/1e6, r.client.Host(), c)
		if o.Progress != nil {
			source.Progress = func(done int64) { o.Progress(f.Path, done, f.Size) }
		}
		if err := r.client.Save(ctx, source, blob); err != nil {
			return r.explain(err)
		}
	}
	return linkBlob(blob, link)
}

func linkBlob(blob, link string) error {
	target, err := filepath.Rel(filepath.Dir(link), blob)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(link), 0o777); err != nil {
		return err
	}
	if err := os.Remove(link); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if os.Symlink(target, link) != nil {
		// Without links, as on exFAT, llama.cpp too keeps the file in the snapshot.
		return os.Rename(blob, link)
	}
	return nil
}

func hasSize(path string, size int64) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() == size
}
