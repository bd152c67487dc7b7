//go:build unix

package cache

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// identify tells a file from any other, and says when it last changed. It goes by
// the inode's change time, because `cp -p` and `cmake --install` set the
// modification time back.
func identify(path string) (identity string, changed time.Time, ok bool) {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return "", time.Time{}, false
	}
	return fmt.Sprint(st.Dev, st.Ino, st.Size, st.Mtim), time.Unix(st.Ctim.Unix()), true
}
