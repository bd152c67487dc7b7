package install

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// maxUnpacked bounds what an archive may hold, in bytes. A Vulkan build takes
// a few hundred megabytes.
const maxUnpacked = 4 << 30

// unpack writes a .tar.gz into dir, without the archive's top folder. An os.Root
// keeps every write inside dir, whatever links came before it.
func unpack(archive, top, dir string) error {
	f, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer f.Close()
	unzipped, err := gzip.NewReader(f)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()

	members := tar.NewReader(unzipped)
	left := int64(maxUnpacked)
	for {
		h, err := members.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		left -= h.Size
		if left < 0 {
			return fmt.Errorf("it unpacks to more than %d GiB", maxUnpacked>>30)
		}
		if err := unpackMember(root, top, h, members); err != nil {
			return fmt.Errorf("unpacking %q: %w", h.Name, err)
		}
	}
}

func unpackMember(root *os.Root, top string, h *tar.Header, content io.Reader) error {
	name := filepath.Clean(strings.TrimPrefix(h.Name, top))
	if err := root.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	switch h.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(name, 0o777)
	case tar.TypeLink:
		return root.Link(strings.TrimPrefix(h.Linkname, top), name)
	case tar.TypeSymlink:
		// A library's links name a file beside it, so none needs "..".
		if !filepath.IsLocal(h.Linkname) || strings.Contains(h.Linkname, "..") {
			return errors.New("the link leads out of its folder")
		}
		return root.Symlink(h.Linkname, name)
	case tar.TypeReg:
		f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, h.FileInfo().Mode().Perm())
		if err != nil {
			return err
		}
		_, err = io.Copy(f, content)
		return errors.Join(err, f.Sync(), f.Close())
	}
	return errors.New("it is not a file, a folder or a link")
}
