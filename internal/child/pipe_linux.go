//go:build cgo

package child

import (
	"os"

	"golang.org/x/sys/unix"
)

// growPipe grows a pipe from 64 KiB to the 1 MiB that any user may have, so that
// the engine does not wait for the parent after each block.
func growPipe(pipe *os.File) {
	if conn, err := pipe.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, 1<<20) })
	}
}
