//go:build cgo && !linux

package child

import "os"

func growPipe(*os.File) {}
