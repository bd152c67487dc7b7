//go:build !unix

package cache

import "time"

// identify fails where there is no change time, so nothing is cached.
func identify(string) (identity string, changed time.Time, ok bool) {
	return "", time.Time{}, false
}
