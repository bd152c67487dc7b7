package install

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/internal/machine"
)

// A source is where builds come from.
type source interface {
	// newest gives the newest build that is worth a try in a variant.
	newest(ctx context.Context, variant string) (int, error)
	// fill creates dir and installs into it. Home is where the result will be found.
	fill(ctx context.Context, v version, dir, home string) error
}

// source gives conda-forge if micromamba, mamba or conda is on PATH, else llama.cpp's releases.
func (o Options) source() source {
	if o.CondaOnly || condaOnPath() != "" {
		return condaForge{o}
	}
	return releaseArchives{o}
}

// Install gives a build from the cache, in the variant for any machine, and downloads it first
// if it is not there. It does not choose the managed copy. Any number of runs may call it at once.
func Install(ctx context.Context, o Options, build int) (Engine, error) {
	_, e, err := installFirstUsable(ctx, o, []version{{build, general}})
	return e, err
}

// installVersion puts a version in the cache, and keeps it only if it passes the check. It gives
// v with its build's number, once that is known.
func installVersion(ctx context.Context, o Options, v version) (version, Engine, error) {
	source := o.source()
	if v.build == newest {
		if o.Offline {
			return v, Engine{}, errors.New("--offline forbids asking which that is; name a build")
		}
		build, err := source.newest(ctx, v.variant)
		if err != nil {
			return v, Engine{}, unusableError{err}
		}
		v.build = build
	}
	e, cached := v.installed()
	if cached {
		return v, e, v.check(ctx, o, e)
	}
	home, err := cacheEntry{
		name: v.folder(),
		check: func(dir string) error {
			_, err := libraryUnder(dir)
			return err
		},
		fill: func(dir, home string) error {
			if err := source.fill(ctx, v, dir, home); err != nil {
				return err
			}
			e, err := v.engineAt(dir)
			if err != nil {
				return unusableError{fmt.Errorf("what was downloaded is not usable: %w", err)}
			}
			return v.check(ctx, o, e)
		},
	}.ensure(ctx, o)
	if err != nil && o.Offline {
		return v, Engine{}, unusableError{err}
	}
	if err != nil {
		return v, Engine{}, err
	}
	e, err = v.engineAt(home)
	return v, e, err
}

func (v version) engineAt(dir string) (Engine, error) {
	e, err := engineAt("managed", dir)
	e.Build = fmt.Sprintf("b%d", v.build)
	return e, err
}

func (v version) check(ctx context.Context, o Options, e Engine) error {
	if o.Check == nil {
		return nil
	}
	// Nothing comes after the last resort, so a broken GPU driver must not cost the user its CPU.
	lastResort := v == version{Pinned, general}
	usedGPU, err := o.Check(ctx, e, !lastResort)
	if err != nil {
		return unusableError{fmt.Errorf("it fails rangeprof's check: %w", err)}
	}
	isForThisGPU := v.variant != general && slices.Contains(machineVariants(), v.variant)
	if isForThisGPU && !usedGPU && machine.Hidden() == "" {
		return unusableError{errors.New(e.WhyNoGPU())}
	}
	return nil
}
