//go:build unix

package outfile

import (
	"io/fs"
	"os"
	"syscall"
)

// copyOwner does as much as it may: only root can give a file away, and others
// can give it only to a group of their own.
func copyOwner(file *os.File, existing fs.FileInfo) {
	if stat, ok := existing.Sys().(*syscall.Stat_t); ok {
		_ = file.Chown(-1, int(stat.Gid))
		_ = file.Chown(int(stat.Uid), -1)
	}
}
