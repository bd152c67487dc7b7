//go:build linux || darwin

package outfile

import "golang.org/x/sys/unix"

// FreeBytes returns the room that is left on the draft's disk, if that says.
func (d *Draft) FreeBytes() (free int64, known bool) {
	var disk unix.Statfs_t
	if unix.Fstatfs(int(d.Fd()), &disk) != nil || disk.Blocks == 0 {
		return 0, false
	}
	return int64(disk.Bavail) * int64(disk.Bsize), true //nolint:unconvert // its type differs by system
}
