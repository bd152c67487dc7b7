package outfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// createUnnamed makes a file on dir's disk that is in no folder. Its Name leads to it through /proc.
func createUnnamed(dir string, perm fs.FileMode) (*os.File, error) {
	// In a container, /proc may know this process by another number than Getpid's.
	pid, err := os.Readlink("/proc/self")
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open(dir, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, uint32(perm))
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), fmt.Sprintf("/proc/%s/fd/%d", pid, fd))
	if _, err := os.Stat(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func linkUnnamed(file *os.File, path string) error {
	return unix.Linkat(unix.AT_FDCWD, file.Name(), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
}
