package install

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// settled is how long ago a file must have changed for its hash to be cached. A
// second change within one tick of the file system's clock would leave the same
// stamp, and the coarsest tick is FAT's 2 s.
var settled = 2 * time.Second

// Hash gives a SHA-256, in hex, over libllama and the ggml libraries, backends
// included. It depends on their contents and names, not on their folder. It is
// cached until one of them is added, removed or changed in any way.
func (e Engine) Hash() (string, error) {
	libraries := e.libraries()
	stamp, trusted := stampAll(libraries)
	cache, err := CacheDir()
	if err != nil || !trusted {
		return hashAll(libraries)
	}
	note := filepath.Join(cache, "hashes", sum(e.Library))
	if text, err := os.ReadFile(note); err == nil {
		if hash, ok := strings.CutPrefix(string(text), stamp+" "); ok && len(hash) == 2*sha256.Size {
			return hash, nil
		}
	}
	hash, err := hashAll(libraries)
	if err == nil && os.MkdirAll(filepath.Dir(note), 0o777) == nil {
		// A cache that cannot be written, or a torn note, only costs time.
		_ = os.WriteFile(note, []byte(stamp+" "+hash), 0o666)
	}
	return hash, err
}

// stampAll sums up the files' identities. It is taken before they are read, so
// a change during the reading makes the next stamp differ.
func stampAll(paths []string) (stamp string, trusted bool) {
	var all strings.Builder
	for _, path := range paths {
		identity, changed, ok := identify(path)
		if !ok || time.Since(changed) < settled {
			return "", false
		}
		fmt.Fprintln(&all, path, identity, changed.UnixNano())
	}
	return sum(all.String()), true
}

// hashAll hashes the sorted, distinct lines "SHA256  NAME", where NAME is a
// library's without its ending, so that its links count once.
func hashAll(paths []string) (string, error) {
	var lines []string
	read := map[string]bool{}
	for _, path := range paths {
		file := resolved(path)
		if read[file] {
			continue
		}
		read[file] = true
		hash, err := hashFile(file)
		if err != nil {
			return "", fmt.Errorf("hashing the engine: %w", err)
		}
		lines = append(lines, fmt.Sprintf("%x  lib%s\n", hash, cmp.Or(stem(path), "llama")))
	}
	slices.Sort(lines)
	return sum(strings.Join(slices.Compact(lines), "")), nil
}

func hashFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	h := sha256.New()
	_, err = io.Copy(h, f)
	return h.Sum(nil), err
}

func sum(text string) string {
	hash := sha256.Sum256([]byte(text))
	return hex.EncodeToString(hash[:])
}
