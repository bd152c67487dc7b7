package install

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

const platform = runtime.GOOS + "/" + runtime.GOARCH

const llamaRepository = "https://api.github.com/repos/ggml-org/llama.cpp"

// archiveNames gives patterns for the names in llama.cpp's .github/workflows/release.yml, by
// platform and variant, best first. The Linux archives are built with GGML_BACKEND_DL, so the
// Vulkan one also runs without a Vulkan loader: its plug-in then just does not load.
var archiveNames = map[[2]string][]string{
	{"linux/amd64", cuda}:     {`ubuntu-cuda-([\d.]+)-x64`},
	{"linux/arm64", cuda}:     {`ubuntu-cuda-([\d.]+)-arm64`},
	{"linux/amd64", rocm}:     {`ubuntu-rocm-([\d.]+)-x64`},
	{"linux/amd64", "vulkan"}: {"ubuntu-vulkan-x64", "ubuntu-x64"},
	{"linux/arm64", "vulkan"}: {"ubuntu-vulkan-arm64", "ubuntu-arm64"},
	{"darwin/amd64", "cpu"}:   {"macos-x64"},
	{"darwin/arm64", "metal"}: {"macos-arm64"},
}

// archives gives what to unpack for a pattern of archiveNames, or nil if the release lacks any of it.
func (r release) archives(pattern string) []asset {
	name := regexp.MustCompile(`^llama-` + regexp.QuoteMeta(r.Tag) + `-bin-` + pattern + `\.tar\.gz$`)
	matches := slices.DeleteFunc(slices.Clone(r.Assets), func(a asset) bool { return !name.MatchString(a.Name) })
	if len(matches) == 0 {
		return nil
	}
	toolkit := func(a asset) float64 {
		groups := name.FindStringSubmatch(a.Name)
		number, _ := strconv.ParseFloat(groups[len(groups)-1], 64) // 0 for a name with no version
		return number
	}
	// The oldest toolkit runs on the most drivers and GPUs.
	engine := slices.MinFunc(matches, func(a, b asset) int { return cmp.Compare(toolkit(a), toolkit(b)) })
	if !strings.Contains(engine.Name, cuda) {
		return []asset{engine}
	}
	// CUDA's own libraries are in a second archive.
	if libraries, ok := r.asset("cudart-" + engine.Name); ok {
		return []asset{engine, libraries}
	}
	return nil
}

// releaseArchives is llama.cpp's releases on GitHub, as a source.
type releaseArchives struct{ o Options }

func (s releaseArchives) newest(ctx context.Context, variant string) (int, error) {
	// Builds are prereleases, so releases/latest names none. A release is listed before its
	// archives are uploaded, and one of them can fail to build, so look at several.
	var releases []release
	if err := askGitHub(ctx, s.o, llamaRepository, "releases", "?per_page=10", &releases); err != nil {
		return 0, err
	}
	return newestRelease(releases, platform, variant)
}

func newestRelease(releases []release, platform, variant string) (int, error) {
	for _, pattern := range archiveNames[[2]string{platform, variant}] {
		best := 0
		for _, r := range releases {
			build, err := strconv.Atoi(strings.TrimPrefix(r.Tag, "b"))
			if err == nil && r.archives(pattern) != nil {
				best = max(best, build)
			}
		}
		if best > 0 {
			return best, nil
		}
	}
	return 0, fmt.Errorf("no recent release has a download for %s", platform)
}

func (s releaseArchives) fill(ctx context.Context, v version, dir, home string) error {
	var r release
	if err := askGitHub(ctx, s.o, llamaRepository, fmt.Sprintf("releases/tags/b%d", v.build), "", &r); err != nil {
		return err
	}
	var archives []asset
	for _, pattern := range archiveNames[[2]string{platform, v.variant}] {
		if archives == nil {
			archives = r.archives(pattern)
		}
	}
	if archives == nil {
		return unusableError{fmt.Errorf("the release has no such download for %s", platform)}
	}
	// They lie outside dir, so that the next run can resume them.
	var paths []string
	for i, a := range archives {
		path := fmt.Sprintf("%s.archive-%d", home, i)
		if err := a.save(ctx, s.o, path, home); err != nil {
			return err
		}
		paths = append(paths, path)
	}
	if err := os.Mkdir(dir, 0o777); err != nil {
		return err
	}
	for i, path := range paths {
		top := "llama-" + r.Tag + "/"
		if i > 0 {
			top = strings.TrimSuffix(archives[i].Name, ".tar.gz") + "/"
		}
		err := unpack(path, top, dir)
		_ = os.Remove(path)
		if err != nil {
			return fmt.Errorf("%s: %w", archives[i].Name, err)
		}
	}
	return nil
}

// removeArchives removes what the downloads of other builds left in the cache.
func removeArchives(folder string) {
	names, _ := fs.Glob(os.DirFS(folder), "llama.cpp-b*.archive-*") // the pattern is valid
	for _, name := range names {
		_ = os.Remove(filepath.Join(folder, name)) // it only takes room
	}
}
