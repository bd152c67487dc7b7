package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/profile"
)

func mergeCommand() *cli.Command {
	return &cli.Command{
		Name:      "merge",
		Usage:     "join the shards of a run into one profile",
		ArgsUsage: "PROFILE...",
		Description: `Refuses a repeated shard, and another model, corpus, chunking or engine. If a shard is
missing or incomplete, it saves a partial profile and exits 2.

Example:
   rangeprof merge -o whole.arrow shard-*.arrow`,
		Flags: []cli.Flag{
			&cli.StringFlag{
				Name: "o", Aliases: []string{"output"}, OnlyOnce: true,
				Usage: "save the profile as `FILE` (default: a new name in this folder)",
			},
		},
		Action: merge,
	}
}

func merge(ctx context.Context, cmd *cli.Command) error {
	if !cmd.Args().Present() {
		return usageError(cmd, errors.New("name the shards' profiles"))
	}
	merger, err := profile.NewMerger(cmd.Args().Slice())
	if err != nil {
		return err
	}
	if path := cmd.String("o"); merger.Lacks(path) {
		return fmt.Errorf("-o %s would overwrite a shard that is not among those to merge; name another file", path)
	}
	out, err := createProfile(cmd, merger.Run, "merged", cmd.Args().Slice())
	if err != nil {
		return err
	}
	defer out.Discard()
	shortfalls := merger.Run.Shortfalls(profile.Input)
	if len(shortfalls) > 0 {
		out.KeepExisting()
	}
	if err := merger.Write(ctx, out); err != nil {
		return err
	}
	if len(shortfalls) > 0 {
		return fmt.Errorf("%s is saved as a partial profile: %s", out.Path(), shortfalls[0])
	}
	printSaved(cmd, out.Path())
	return nil
}
