package install

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/rangeprof/rangeprof/internal/cache"
	"github.com/rangeprof/rangeprof/internal/download"
)

// A cacheEntry is an engine, a conda prefix or a program in the cache.
type cacheEntry struct {
	name  string
	check func(dir string) error // fails unless it is installed in dir
	// fill creates dir and installs into it. home is where the result will be
	// found, for messages.
	fill func(dir, home string) error
}

// ensure gives the entry's folder, and installs it first if it is not there.
//
// A conda prefix has its own path written into its files, so it cannot be made
// aside and renamed. Each attempt gets a folder of its own for good, and a
// symbolic link to it, made last, publishes it. An installer that outlives a
// killed run can therefore not write into the next run's folder.
func (e cacheEntry) ensure(ctx context.Context, o Options) (string, error) {
	folder, err := cache.Dir()
	if err != nil {
		return "", err
	}
	home := filepath.Join(folder, e.name)
	if e.check(home) == nil {
		return home, nil
	}
	if o.Offline {
		return "", offlineError(folder)
	}
	lock, err := lockInCache(ctx, o, home)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if e.check(home) == nil {
		return home, nil
	}

	// The pattern is valid, and an earlier attempt that cannot be removed does no harm.
	earlier, _ := fs.Glob(os.DirFS(folder), e.name+".try-*")
	for _, name := range append(earlier, e.name) {
		_ = os.RemoveAll(filepath.Join(folder, name))
	}
	dir := home + ".try-" + rand.Text()[:8]
	if err := e.install(dir, home); err != nil {
		_ = os.RemoveAll(dir)
		return "", err
	}
	return home, nil
}

func offlineError(folder string) error {
	return fmt.Errorf("it is not in %s, and --offline forbids a download; run once without it", folder)
}

func lockInCache(ctx context.Context, o Options, path string) (io.Closer, error) {
	lock, err := download.Lock(ctx, path+".lock", o.log())
	if err != nil {
		return nil, fmt.Errorf("%w; RANGEPROF_CACHE can name another folder", err)
	}
	return lock, nil
}

func (e cacheEntry) install(dir, home string) error {
	if err := e.fill(dir, home); err != nil {
		return err
	}
	if err := e.check(dir); err != nil {
		return fmt.Errorf("what was downloaded is not usable: %w", err)
	}
	return os.Symlink(filepath.Base(dir), home)
}
