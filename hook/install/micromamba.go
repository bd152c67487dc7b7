package install

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const (
	micromambaRepository = "https://api.github.com/repos/mamba-org/micromamba-releases"
	micromambaRelease    = "releases/tags/2.4.0-1"
)

// condaPlatforms gives conda's name for each platform.
var condaPlatforms = map[string]string{
	"linux/amd64":  "linux-64",
	"linux/arm64":  "linux-aarch64",
	"darwin/amd64": "osx-64",
	"darwin/arm64": "osx-arm64",
}

// ownMicromamba gives the path of a micromamba in the cache, for a machine that
// has no conda. It is one static program.
func ownMicromamba(ctx context.Context, o Options) (string, error) {
	const name = "micromamba"
	home, err := cacheEntry{
		name: name,
		check: func(dir string) error {
			_, err := exec.LookPath(filepath.Join(dir, name))
			return err
		},
		fill: func(dir, home string) error {
			var r release
			if err := askGitHub(ctx, o, micromambaRepository, micromambaRelease, "", &r); err != nil {
				return err
			}
			program, ok := r.asset(name + "-" + condaPlatforms[platform])
			if !ok {
				return fmt.Errorf("micromamba's release has no download for %s", platform)
			}
			path := filepath.Join(dir, name)
			if err := program.save(ctx, o, path, home); err != nil {
				return err
			}
			return os.Chmod(path, 0o755)
		},
	}.ensure(ctx, o)
	return filepath.Join(home, name), err
}
