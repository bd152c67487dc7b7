package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/internal/cache"
	"github.com/rangeprof/rangeprof/internal/download"
)

// recordName is the file in the cache that names the managed copy's folder.
const recordName = "llama.cpp-managed"

// newest stands for the newest build that the source has.
const newest = -1

// managedVersion gives the version that is the managed copy, even if its files have been
// deleted. With no record it is Pinned, if that is there: earlier releases installed no other.
func managedVersion() (v version, ok bool) {
	folder, err := cache.Dir()
	if err != nil {
		return version{}, false
	}
	record, _ := os.ReadFile(filepath.Join(folder, recordName)) // no file, no record
	if v, ok := versionOf(strings.TrimSpace(string(record))); ok {
		return v, true
	}
	v = version{Pinned, general}
	_, ok = v.installed()
	return v, ok
}

// installed gives the engine of a version that is in the cache.
func (v version) installed() (e Engine, ok bool) {
	folder, err := cache.Dir()
	if err != nil {
		return Engine{}, false
	}
	e, err = v.engineAt(filepath.Join(folder, v.folder()))
	return e, err == nil
}

// Manage installs a build and makes it the managed copy, which nothing else changes. Build
// is "latest" or a name such as b9222, and variant is cuda, rocm or vulkan. Either may be empty,
// to keep what the managed copy has or else take the best.
func Manage(ctx context.Context, o Options, build, variant string) (Engine, error) {
	number, err := parseBuild(build)
	if err != nil {
		return Engine{}, err
	}
	if !slices.Contains([]string{"", cuda, rocm, general}, variant) {
		return Engine{}, fmt.Errorf("%q is no variant; give %s, %s or %s", variant, cuda, rocm, general)
	}
	e, err := manage(ctx, o, version{number, variant})
	if err != nil {
		return Engine{}, fmt.Errorf("%w\nTo use a build of your own, pass --llama DIR", err)
	}
	return e, nil
}

func parseBuild(text string) (int, error) {
	switch text {
	case "":
		return 0, nil
	case "latest":
		return newest, nil
	}
	build, err := strconv.Atoi(strings.TrimPrefix(text, "b"))
	if err != nil || build < oldestBuild {
		return 0, fmt.Errorf("%q is no build that rangeprof can use; give latest, or a build from b%d on, such as b%d",
			text, oldestBuild, Pinned)
	}
	return build, nil
}

// manage takes a version whose fields may be zero, for no wish.
func manage(ctx context.Context, o Options, wish version) (Engine, error) {
	if e, ok := managedThatMeets(wish); ok {
		return e, nil
	}
	folder, err := cache.Dir()
	if err != nil {
		return Engine{}, err
	}
	// Before the lock, since the cache may be read-only.
	if o.Offline && wish == (version{}) {
		return Engine{}, fmt.Errorf("installing llama.cpp: %w", offlineError(folder))
	}
	record := filepath.Join(folder, recordName)
	lock, err := lockInCache(ctx, o, record)
	if err != nil {
		return Engine{}, err
	}
	defer lock.Close()
	if e, ok := managedThatMeets(wish); ok {
		return e, nil
	}

	v, e, err := installFirstUsable(ctx, o, candidates(o, wish))
	if err != nil {
		if current, ok := managedVersion(); ok {
			err = fmt.Errorf("%w\nThe managed copy is still %v", err, current)
		}
		return Engine{}, err
	}
	removeArchives(folder)
	return e, download.Replace(record, func(w io.Writer) error {
		_, err := fmt.Fprintln(w, v.folder())
		return err
	})
}

// managedThatMeets gives the managed copy, if it is installed and is what is wished for.
func managedThatMeets(wish version) (e Engine, ok bool) {
	current, ok := managedVersion()
	sameBuild := wish.build == 0 || wish.build == current.build
	sameVariant := wish.variant == "" || wish.variant == current.variant
	if !ok || !sameBuild || !sameVariant {
		return Engine{}, false
	}
	return current.installed()
}

// candidates lists the versions to try for a wish, in order.
func candidates(o Options, wish version) []version {
	current, hasCurrent := managedVersion()
	builds := []int{wish.build}
	variants := machineVariants()
	switch {
	case wish.build == 0 && hasCurrent:
		builds = []int{current.build}
		variants = []string{current.variant}
	case wish.build == 0 && o.Check == nil:
		builds = []int{Pinned}
		variants = []string{general}
	case wish.build <= 0 && !hasCurrent:
		builds = []int{newest, Pinned}
	}
	if wish.variant != "" {
		variants = []string{wish.variant}
	}
	var all []version
	for _, build := range builds {
		for _, variant := range variants {
			all = append(all, version{build, variant})
		}
	}
	return all
}

// An unusableError says that a version is not to be had, or does not work here, so that the next
// is worth a try. A download that failed is no such error: to settle for less would last.
type unusableError struct{ error }

func (e unusableError) Unwrap() error { return e.error }

// installFirstUsable says in the log why it passes over each version before the one that it gives.
func installFirstUsable(ctx context.Context, o Options, versions []version) (version, Engine, error) {
	var failure error
	tried := map[version]bool{}
	for _, v := range versions {
		if tried[v] {
			continue
		}
		if failure != nil {
			fmt.Fprintf(o.log(), "Not using %v.\nTrying %v instead.\n", failure, v)
		}
		v, e, err := installVersion(ctx, o, v)
		if err == nil {
			return v, e, nil
		}
		tried[v] = true
		failure = fmt.Errorf("%v: %w", v, err)
		if _, unusable := errors.AsType[unusableError](err); !unusable || ctx.Err() != nil {
			break
		}
	}
	return version{}, Engine{}, fmt.Errorf("installing %w", failure)
}

// VulkanLoader gives the path of a Vulkan loader that came with an installed engine, or "".
// conda-forge's builds bring one.
func VulkanLoader(o Options) string {
	o.Offline = true
	o.Log = nil
	chosen, _ := Find(context.Background(), o) // no engine, no loader
	managed, _ := managedThatMeets(version{})
	for _, e := range []Engine{chosen, managed} {
		path := filepath.Join(e.Dir, "libvulkan.so.1")
		if e.Dir != "" && isFile(path) {
			return path
		}
	}
	return ""
}
