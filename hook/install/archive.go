package install

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"

	"github.com/rangeprof/rangeprof/hook/install/internal/download"
)

// releaseAPI is llama.cpp in GitHub's REST API. RANGEPROF_RELEASE_API replaces it.
const releaseAPI = "https://api.github.com/repos/ggml-org/llama.cpp"

// platforms gives the names in llama.cpp's .github/workflows/release.yml, best
// first. The Linux archives are built with GGML_BACKEND_DL, so the Vulkan one
// also runs without a Vulkan loader: its plug-in then just does not load.
var platforms = map[string][]string{
	"linux/amd64":  {"ubuntu-vulkan-x64", "ubuntu-x64"},
	"linux/arm64":  {"ubuntu-vulkan-arm64", "ubuntu-arm64"},
	"darwin/amd64": {"macos-x64"},
	"darwin/arm64": {"macos-arm64"},
}

// An asset is a file of a GitHub release.
type asset struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	Digest string `json:"digest"` // sha256:HEX, or null for an old release
	URL    string `json:"browser_download_url"`
}

var sha256Digest = regexp.MustCompile(`^sha256:([0-9a-fA-F]{64})$`)

func fromArchive(ctx context.Context, o Options, build int, dir, home string) error {
	client, err := download.NewClient(cmp.Or(os.Getenv("RANGEPROF_RELEASE_API"), releaseAPI), "")
	if err != nil {
		return fmt.Errorf("RANGEPROF_RELEASE_API: %w", err)
	}
	var release struct {
		Assets []asset `json:"assets"`
	}
	if _, err := client.JSON(ctx, client.URL(fmt.Sprintf("releases/tags/b%d", build)), &release); err != nil {
		return fmt.Errorf("asking %s for the release: %w; try again, or install micromamba", client.Host(), err)
	}
	a, err := chooseAsset(release.Assets, build, runtime.GOOS+"/"+runtime.GOARCH)
	if err != nil {
		return err
	}
	digest := sha256Digest.FindStringSubmatch(a.Digest)
	if digest == nil {
		return fmt.Errorf("%s has no published SHA-256 to check it against; install micromamba", a.Name)
	}

	fmt.Fprintf(o.log(), "Downloading %s (%.0f MB), as released on %s, into %s\n", a.Name, float64(a.Size)/1e6, client.Host(), home)
	file := download.File{URL: a.URL, Size: a.Size, Hash: sha256.New(), Digest: digest[1]}
	if o.Progress != nil {
		file.Progress = func(done int64) { o.Progress(a.Name, done, a.Size) }
	}
	archive := filepath.Join(dir, a.Name)
	defer os.Remove(archive)
	if err = client.Save(ctx, file, archive); err == nil {
		err = unpack(archive, fmt.Sprintf("llama-b%d/", build), dir)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", a.Name, err)
	}
	return nil
}

func chooseAsset(assets []asset, build int, platform string) (asset, error) {
	for _, name := range platforms[platform] {
		name = fmt.Sprintf("llama-b%d-bin-%s.tar.gz", build, name)
		if i := slices.IndexFunc(assets, func(a asset) bool { return a.Name == name }); i >= 0 {
			return assets[i], nil
		}
	}
	return asset{}, fmt.Errorf("the release has no .tar.gz archive for %s; install micromamba", platform)
}
