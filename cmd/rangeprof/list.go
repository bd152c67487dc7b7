package main

import (
	"strings"

	"github.com/urfave/cli/v3"
)

// listFlag returns the items of a flag that can be repeated or hold commas.
func listFlag(cmd *cli.Command, name string) []string {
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
