package install

import (
	"context"
	"fmt"
	"runtime"
)

// Install gives the managed copy of a llama.cpp build, and downloads it first if
// the cache lacks it: from conda-forge if micromamba, mamba or conda is on PATH,
// else as the official release archive. Any number of runs may call it at once.
func Install(ctx context.Context, o Options, build int) (Engine, error) {
	home, err := cacheEntry{
		name: fmt.Sprintf("llama.cpp-b%d", build),
		check: func(dir string) error {
			_, err := libraryUnder(dir)
			return err
		},
		fill: func(dir, home string) error {
			if condaOnPath() == "" && !o.CondaOnly {
				return fromArchive(ctx, o, build, dir, home)
			}
			return fromConda(ctx, o, []string{condaSpec(build, runtime.GOOS)}, dir, home)
		},
	}.ensure(ctx, o)
	if err != nil {
		const hint = "To use a build of your own, pass --llama DIR"
		return Engine{}, fmt.Errorf("installing llama.cpp b%d: %w\n%s", build, err, hint)
	}
	e, err := engineAt("managed", home)
	e.Build = fmt.Sprintf("b%d", build)
	return e, err
}
