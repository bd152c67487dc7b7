// Package cache knows rangeprof's cache folder, and keeps there what was worked
// out from files that take long to read.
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

// Settled is how long ago a file must have changed for anything about it to be
// kept. A second change within one tick of the file system's clock would leave
// the same stamp, and the coarsest tick is FAT's 2 s.
var Settled = 2 * time.Second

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

// Remember returns what compute makes of some files. It keeps the answer until
// one of them is added, removed or changed in any way. Question must name all
// else that the answer depends on, and T must survive JSON.
func Remember[T any](question string, paths []string, compute func() (T, error)) (T, error) {
	// The stamp comes first, so that a change during the reading makes the next one differ.
	stamp, trusted := stampOf(paths)
	dir, err := Dir()
	if err != nil || !trusted {
		return compute()
	}
	first, _ := filepath.Abs(paths[0]) // any name will do, since the stamp decides
	note := filepath.Join(dir, "hashes", sum(question+"\n"+first))
	var answer T
	if read(note, stamp, &answer) {
		return answer, nil
	}
	answer, err = compute()
	if err == nil {
		write(note, stamp, answer)
	}
	return answer, err
}

// A note is a line that vouches for the stamp and the answer, and then the answer.
func read(note, stamp string, answer any) bool {
	text, _ := os.ReadFile(note) // a missing note vouches for nothing
	check, body, _ := strings.Cut(string(text), "\n")
	return check == sum(stamp+body) && json.Unmarshal([]byte(body), answer) == nil
}

// write ignores errors: a cache that cannot be written, or a torn note, only costs time.
func write(note, stamp string, answer any) {
	body, err := json.Marshal(answer)
	if err == nil && os.MkdirAll(filepath.Dir(note), 0o777) == nil {
		_ = os.WriteFile(note, []byte(sum(stamp+string(body))+"\n"+string(body)), 0o666)
	}
}

func stampOf(paths []string) (stamp string, trusted bool) {
	var all strings.Builder
	for _, path := range paths {
		identity, changed, ok := identify(path)
		if !ok || time.Since(changed) < Settled {
			return "", false
		}
		fmt.Fprintln(&all, filepath.Base(path), identity, changed.UnixNano())
	}
	return all.String(), len(paths) > 0
}

func sum(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
