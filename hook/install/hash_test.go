package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/rangeprof/rangeprof/internal/cache"
)

func hashOf(t *testing.T, dir string) string {
	t.Helper()
	hash, err := find(t, Options{Dir: dir}).Hash()
	must(t, err)
	return hash
}

func TestHashIsOfTheLibrariesAlone(t *testing.T) {
	plain := tree(t, "libllama.so = l", "libggml.so = g", "libggml-base.so = b", "libggml-cpu.so = c")
	sh := exec.Command("sh", "-c", "sha256sum lib* | sed s/.so$// | LC_ALL=C sort | sha256sum")
	sh.Dir = plain
	want, err := sh.Output()
	must(t, err)

	emptyCacheAndPath(t)
	installed := tree(t,
		"lib/libllama.so -> libllama.so.0", "lib/libllama.so.0 -> libllama.so.0.0.2", "lib/libllama.so.0.0.2 = l",
		"lib/libllama.so.0.0.1 = an earlier build", "lib/libllama-common.so = x",
		"lib/libggml.so = g", "lib/libggml.so.0 = g", "lib/libggml-base.so.0 = b", "bin/libggml-cpu.so = c")
	for _, dir := range []string{plain, installed} {
		if got := hashOf(t, dir); got != string(want[:64]) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestHashCacheCannotGoStale(t *testing.T) {
	folder := emptyCacheAndPath(t)
	dir := tree(t, "libllama.so = l", "libggml-vulkan.so = old")
	defer func(d time.Duration) { cache.MinAge = d }(cache.MinAge)
	cache.MinAge = time.Hour
	first := hashOf(t, dir)
	if _, err := os.Stat(filepath.Join(folder, "hashes")); err == nil {
		t.Error("cached the hash of a file that has only just changed")
	}

	cache.MinAge = 20 * time.Millisecond
	settledHash := func() string {
		time.Sleep(cache.MinAge)
		return hashOf(t, dir)
	}
	settledHash()
	if _, err := os.Stat(filepath.Join(folder, "hashes")); err != nil {
		t.Fatal("the hash is not cached")
	}

	// The same inode, size and modification time.
	backend := dir + "/libggml-vulkan.so"
	info, err := os.Stat(backend)
	must(t, err)
	must(t, os.WriteFile(backend, []byte("new"), 0o666))
	must(t, os.Chtimes(backend, time.Time{}, info.ModTime()))
	rebuilt := settledHash()
	if rebuilt == first {
		t.Error("a rebuilt backend left the hash as it was")
	}
	must(t, os.Remove(backend))
	if settledHash() == rebuilt {
		t.Error("a removed backend left the hash as it was")
	}
}
