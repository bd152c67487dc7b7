package install

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"regexp"
	"slices"

	"github.com/rangeprof/rangeprof/internal/download"
)

// A release is one of a project's releases on GitHub.
type release struct {
	// api is the repository in GitHub's REST API. RANGEPROF_RELEASE_API replaces it.
	api, tag string
}

// An asset is a file of a release.
type asset struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	Digest string `json:"digest"` // sha256:HEX, or null for an old release
	URL    string `json:"browser_download_url"`
}

var sha256Digest = regexp.MustCompile(`^sha256:([0-9a-fA-F]{64})$`)

// save downloads the first of names that the release has to path, and checks it
// against its published digest. Home is where it will end up, for messages.
func (r release) save(ctx context.Context, o Options, names []string, path, home string) error {
	client, err := download.NewClient(cmp.Or(os.Getenv("RANGEPROF_RELEASE_API"), r.api), "", o.log())
	if err != nil {
		return fmt.Errorf("RANGEPROF_RELEASE_API: %w", err)
	}
	var listing struct {
		Assets []asset `json:"assets"`
	}
	if _, err := client.JSON(ctx, client.URL("releases/tags/"+r.tag), &listing); err != nil {
		return fmt.Errorf("asking %s for the release: %w; try again, or install micromamba", client.Host(), err)
	}
	a, err := chooseAsset(listing.Assets, names)
	if err != nil {
		return err
	}
	digest := sha256Digest.FindStringSubmatch(a.Digest)
	if digest == nil {
		return fmt.Errorf("%s has no published SHA-256 to check it against; install micromamba", a.Name)
	}

	fmt.Fprintf(o.log(), "Downloading %s (%.0f MB), as released on %s, into %s\n",
		a.Name, float64(a.Size)/1e6, client.Host(), home)
	file := download.File{URL: a.URL, Size: a.Size, NewHash: sha256.New, Digest: digest[1]}
	if o.Progress != nil {
		file.Progress = func(done int64) { o.Progress(a.Name, done, a.Size) }
	}
	if err := client.Save(ctx, file, path); err != nil {
		return fmt.Errorf("%s: %w", a.Name, err)
	}
	return nil
}

func chooseAsset(assets []asset, names []string) (asset, error) {
	for _, name := range names {
		if i := slices.IndexFunc(assets, func(a asset) bool { return a.Name == name }); i >= 0 {
			return assets[i], nil
		}
	}
	return asset{}, fmt.Errorf("the release has no download for %s; install micromamba", platform)
}
