//go:build unix

package outfile

import (
	"io/fs"
	"os"
	"syscall"
)

// inheritOwner does as much as it may: only root can give a file away, and others
// can give it only to a group of their own.
func inheritOwner(file *os.File, earlier fs.FileInfo) {
	if stat, ok := earlier.Sys().(*syscall.Stat_t); ok {
		_ = file.Chown(-1, int(stat.Gid))
		_ = file.Chown(int(stat.Uid), -1)
	}
}
