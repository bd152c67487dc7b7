//go:build linux && cgo

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"text/tabwriter"
)

// benchProfiles times each command that reads profiles, on a small one and a large one.
func benchProfiles(ctx context.Context, b *bench) error {
	small := filepath.Join(b.scratch, "small.arrow")
	large := filepath.Join(b.scratch, "large.arrow")
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprint(out, "\nprofile")
	for _, p := range []struct {
		path        string
		rows, width int
	}{{small, 1, 128}, {large, b.rows, 2048}} {
		if _, err := writeRandomProfile(p.path, p.rows, p.width); err != nil {
			return err
		}
		info, err := os.Stat(p.path)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "\t%.0f MB: s\tpeak MiB", float64(info.Size())/1e6)
	}
	for _, command := range []string{
		"report P", "report P --format md", "report P --format svg", "report P --format html", "report P --by site",
		"check P", "prescale P", "diff P P", "merge P -o merged.arrow",
	} {
		fmt.Fprint(out, "\n", command)
		for _, path := range []string{small, large} {
			var c usage
			for range b.rounds {
				args := strings.Fields(strings.ReplaceAll(command, "P", filepath.Base(path)))
				cmd := exec.CommandContext(ctx, b.binary, args...)
				cmd.Dir = b.scratch
				if err := c.measure(cmd); err != nil {
					return err
				}
			}
			fmt.Fprintf(out, "\t%.3f\t%d", c.seconds, c.memory)
		}
	}
	fmt.Fprintln(out)
	return out.Flush()
}
