//go:build !linux

package child

import "os"

func growPipe(*os.File) {}
