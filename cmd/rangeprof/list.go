package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// listItems returns the items of a flag that can be repeated or have commas.
func listItems(cmd *cli.Command, name string) []string {
	return splitList[string](cmd.StringSlice(name)...)
}

// splitList returns the items of lists that are written with commas.
func splitList[T ~string](lists ...string) (items []T) {
	for _, list := range lists {
		for item := range strings.SplitSeq(list, ",") {
			items = append(items, T(strings.TrimSpace(item)))
		}
	}
	return items
}

// listed writes items with commas between them.
func listed[S ~string](items []S) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(items), "[]"), " ", ", ")
}

// parseKinds reads --kinds, which may name the allowed ones. It returns nil for all of them.
func parseKinds(cmd *cli.Command, allowed []profile.Kind) ([]profile.Kind, error) {
	kinds := splitList[profile.Kind](cmd.StringSlice("kinds")...)
	for _, kind := range kinds {
		if kind != gate.AllKinds && !slices.Contains(allowed, kind) {
			return nil, fmt.Errorf("--kinds %q: give all, or some of %s", kind, listed(allowed))
		}
	}
	if slices.Contains(kinds, gate.AllKinds) {
		return nil, nil
	}
	return kinds, nil
}
