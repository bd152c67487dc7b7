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

	"github.com/rangeprof/rangeprof/internal/testenv"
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

// polarsQuantiles gets a report's figures, exactly, and prints how many seconds
// that took once Python and polars were loaded.
const polarsQuantiles = `
import sys, time, polars as pl
began = time.perf_counter()
v = pl.col("max_abs")
figures = [v.quantile(p, "equiprobable").alias(str(p)) for p in (0.01, 0.5, 0.99)]
figures += [v.min().alias("min"), v.max(), pl.len()]
pl.scan_ipc(sys.argv[1]).filter(v > 0).group_by("kind", "role").agg(*figures).collect()
print(time.perf_counter() - began)
`

// benchReport times a report of one prompt, and of a corpus, beside polars.
func benchReport(ctx context.Context, b *bench) error {
	python, err := testenv.FetchPython(ctx)
	if err != nil {
		return err
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(out, "\nreport\trows\tms\tpeak MiB\tpolars ms\tpolars MiB\tx polars' time")
	const promptTokens, batchTokens = 115, 2048
	for _, size := range []struct {
		name        string
		rows, width int
	}{{"one prompt", 1, promptTokens}, {"corpus", b.rows, batchTokens}} {
		path := filepath.Join(b.scratch, size.name+".arrow")
		rows, err := writeRandomProfile(path, size.rows, size.width)
		if err != nil {
			return err
		}
		var ours, theirs usage
		for range b.rounds {
			if err := ours.measure(exec.CommandContext(ctx, b.binary, "report", path)); err != nil {
				return err
			}
			if err := theirs.measure(exec.CommandContext(ctx, python, "-s", "-c", polarsQuantiles, path)); err != nil {
				return err
			}
		}
		fmt.Fprintf(out, "%s\t%d\t%.0f\t%d\t%.0f\t%d\t%.2f\n", size.name, rows,
			1e3*ours.seconds, ours.memory, 1e3*theirs.seconds, theirs.memory, ours.seconds/theirs.seconds)
	}
	return out.Flush()
}
