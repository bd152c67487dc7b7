//go:build cgo

package run

import (
	"os"

	"golang.org/x/sys/unix"
)

// newWindow returns memory that no file system backs.
func newWindow() (*os.File, error) {
	fd, err := unix.MemfdCreate("logits", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "logits"), nil
}
