// Package cache locates rangeprof's cache folder, and stores there results that are
// computed from files that take long to read.
package cache

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// MinAge is how long ago a file must have changed for a result about it to be
// stored. A second change within one tick of the file system's clock would leave
// the same stamp, and the coarsest tick is FAT's 2 s.
var MinAge = 2 * time.Second

// Dir gives RANGEPROF_CACHE, or else rangeprof in the user's cache folder. It
// need not exist yet.
func Dir() (string, error) {
	if dir := os.Getenv("RANGEPROF_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no cache folder: %w; set RANGEPROF_CACHE", err)
	}
	return filepath.Join(dir, "rangeprof"), nil
}

// Memoize returns the result of compute, and caches it until one of the
// files is added, removed or changed in any way. Key must name all
// else that the result depends on, and T must survive JSON.
func Memoize[T any](key string, paths []string, compute func() (T, error)) (T, error) {
	// The stamp comes first, so that a change during the reading makes the next one differ.
	stamp, trusted := stampOf(paths)
	dir, err := Dir()
	if err != nil || !trusted {
		return compute()
	}
	first, _ := filepath.Abs(paths[0]) // any name will do, since the stamp decides
	entryPath := filepath.Join(dir, "hashes", sha256Hex(key+"\n"+first))
	var result T
	if readEntry(entryPath, stamp, &result) {
		return result, nil
	}
	result, err = compute()
	if err == nil {
		writeEntry(entryPath, stamp, result)
	}
	return result, err
}

// readEntry reports whether an entry is valid for the stamp, and decodes it. Its
// first line is a hash of the stamp and the rest, which is JSON.
func readEntry(entryPath, stamp string, result any) bool {
	text, _ := os.ReadFile(entryPath) // a missing entry fails the check
	check, body, _ := strings.Cut(string(text), "\n")
	return check == sha256Hex(stamp+body) && json.Unmarshal([]byte(body), result) == nil
}

// writeEntry ignores errors: a cache that cannot be written, or a partly written entry, only costs time.
func writeEntry(entryPath, stamp string, result any) {
	body, err := json.Marshal(result)
	if err == nil && os.MkdirAll(filepath.Dir(entryPath), 0o777) == nil {
		_ = os.WriteFile(entryPath, []byte(sha256Hex(stamp+string(body))+"\n"+string(body)), 0o666)
	}
}

func stampOf(paths []string) (stamp string, trusted bool) {
	var all strings.Builder
	for _, path := range paths {
		identity, changed, ok := identify(path)
		if !ok || time.Since(changed) < MinAge {
			return "", false
		}
		fmt.Fprintln(&all, filepath.Base(path), identity, changed.UnixNano())
	}
	return all.String(), len(paths) > 0
}

func sha256Hex(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
