//go:build cgo && unix

package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/outfile"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/survey"
	surveyreport "github.com/rangeprof/rangeprof/internal/survey/report"
	"github.com/rangeprof/rangeprof/kernels"
)

func probeAdapterCommand() *cli.Command {
	return &cli.Command{
		Name:  "adapter",
		Usage: "check a WebGPU adapter's arithmetic, bit for bit",
		Description: `Runs our WGSL kernels against their references, and measures what WGSL leaves open: fusing,
subnormals, and the error of built-in functions. Exits 1 if a check fails, and 2 if there is
no adapter.

Examples:
   rangeprof probe adapter --format md
   rangeprof probe adapter --html adapter.html`,
		Flags: []cli.Flag{
			adapterFlag(), formatFlag(new(surveyreport.Adapter)),
			&cli.StringFlag{
				Name: "html", Local: true, OnlyOnce: true,
				Usage: "run nothing, and write a page to `FILE` that runs the exact checks in a browser",
			},
			&cli.BoolFlag{Name: "verbose", Local: true, Usage: "show the driver's log"},
		},
		Action: probeAdapter,
	}
}

func probeAdapter(ctx context.Context, cmd *cli.Command) error {
	if cmd.Args().Present() {
		return usageError(cmd, errors.New("probe adapter takes no arguments"))
	}
	if cmd.IsSet("html") {
		return writeAdapterPage(cmd)
	}
	report, err := surveyAdapter(ctx, cmd)
	if err != nil {
		return err
	}
	return printResult(cmd, report)
}

// surveyAdapter reads --adapter and --verbose.
func surveyAdapter(ctx context.Context, cmd *cli.Command) (*surveyreport.Adapter, error) {
	found, err := survey.Run(ctx, kernels.Options{Name: cmd.String("adapter")}, childOptions(cmd))
	if err != nil {
		return nil, err
	}
	return &surveyreport.Adapter{Report: found, Version: version()}, nil
}

func writeAdapterPage(cmd *cli.Command) error {
	path := cmd.String("html")
	switch {
	case path == "":
		return usageError(cmd, errors.New("--html is empty; name a file"))
	case slices.ContainsFunc([]string{"adapter", "format"}, cmd.IsSet):
		return usageError(cmd, errors.New("--html cannot go with --adapter or --format"))
	}
	page, err := survey.Page(version())
	if err != nil {
		return fmt.Errorf("cannot make the page: %w", err)
	}
	if path == "-" {
		_, err = cmd.Root().Writer.Write(page)
	} else {
		err = outfile.Write(path, adapterPage, outfile.Bytes(page))
	}
	if err != nil {
		return fmt.Errorf("cannot write the page: %s: %w", path, err)
	}
	if path != "-" {
		fmt.Fprintf(cmd.Root().ErrWriter, "Wrote %s. Open it in a browser that has WebGPU.\n", render.Printable(path))
	}
	return nil
}

var adapterPageStart = regexp.MustCompile(`\A<!doctype html>\n(<.*>\n)*<title>rangeprof probe adapter</title>`)

var adapterPage = outfile.Sort{
	Name:    "a page from probe adapter",
	Is:      func(c outfile.Contents) bool { return adapterPageStart.Match(c.Head) },
	Streams: true,
}
