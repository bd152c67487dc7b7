package install

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/cache"
)

// Hash gives a SHA-256, in hex, over libllama and the ggml libraries, backends
// included. It depends on their contents and names, not on their folder. It is
// cached until one of them is added, removed or changed in any way.
func (e Engine) Hash() (string, error) {
	libraries := e.libraries()
	return cache.Memoize("engine", libraries, func() (string, error) { return hashAll(libraries) })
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
		lines = append(lines, fmt.Sprintf("%x  lib%s\n", hash, cmp.Or(libraryStem(path), "llama")))
	}
	slices.Sort(lines)
	listing := strings.Join(slices.Compact(lines), "")
	return fmt.Sprintf("%x", sha256.Sum256([]byte(listing))), nil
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
