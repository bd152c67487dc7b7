//go:build cgo && !linux

package run

import "os"

// newSharedMemory returns a file with no name, which stays in the page cache.
func newSharedMemory() (*os.File, error) {
	f, err := os.CreateTemp("", "rangeprof")
	if err != nil {
		return nil, err
	}
	return f, os.Remove(f.Name())
}
