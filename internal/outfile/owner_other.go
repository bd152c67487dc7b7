//go:build !unix

package outfile

import (
	"io/fs"
	"os"
)

// inheritOwner does nothing where a file takes its rights from its folder.
func inheritOwner(*os.File, fs.FileInfo) {}
