//go:build cgo

package run

import (
	"os"

	"golang.org/x/sys/unix"
)

// newSharedMemory returns memory that no file system backs.
func newSharedMemory() (*os.File, error) {
	fd, err := unix.MemfdCreate("logits", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "logits"), nil
}
