//go:build !unix

package outfile

import (
	"io/fs"
	"os"
)

// copyOwner does nothing where a file takes its rights from its folder.
func copyOwner(*os.File, fs.FileInfo) {}
