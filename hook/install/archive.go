package install

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

const platform = runtime.GOOS + "/" + runtime.GOARCH

// platforms gives the names in llama.cpp's .github/workflows/release.yml, best
// first. The Linux archives are built with GGML_BACKEND_DL, so the Vulkan one
// also runs without a Vulkan loader: its plug-in then just does not load.
var platforms = map[string][]string{
	"linux/amd64":  {"ubuntu-vulkan-x64", "ubuntu-x64"},
	"linux/arm64":  {"ubuntu-vulkan-arm64", "ubuntu-arm64"},
	"darwin/amd64": {"macos-x64"},
	"darwin/arm64": {"macos-arm64"},
}

func archiveNames(build int, platform string) (names []string) {
	for _, name := range platforms[platform] {
		names = append(names, fmt.Sprintf("llama-b%d-bin-%s.tar.gz", build, name))
	}
	return names
}

func fromArchive(ctx context.Context, o Options, build int, dir, home string) error {
	r := release{"https://api.github.com/repos/ggml-org/llama.cpp", fmt.Sprintf("b%d", build)}
	archive := filepath.Join(dir, "release.tar.gz")
	defer os.Remove(archive)
	if err := r.save(ctx, o, archiveNames(build, platform), archive, home); err != nil {
		return err
	}
	if err := unpack(archive, fmt.Sprintf("llama-b%d/", build), dir); err != nil {
		return fmt.Errorf("the release archive: %w", err)
	}
	return nil
}
