//go:build cgo

package main

import (
	"context"
	"errors"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/prompt"
)

// promptFlags returns the flags that give a model its prompts.
func promptFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{
			Name: "prompt", Aliases: []string{"f", "file"}, Local: true,
			Usage: "read a prompt from `FILE`: text, .jsonl, a folder, or - for stdin",
		},
		&cli.StringSliceFlag{Name: "p", Local: true, Usage: "use `TEXT` as a prompt"},
	}
}

// readPrompts returns the prompts of files, then the literal ones.
func readPrompts(ctx context.Context, cmd *cli.Command) (prompts []prompt.Prompt, err error) {
	if files := cmd.StringSlice("prompt"); len(files) > 0 {
		// A read from a terminal or a pipe can wait for ever, and cannot be cancelled.
		type result struct {
			prompts []prompt.Prompt
			err     error
		}
		read := make(chan result, 1)
		go func() {
			prompts, err := prompt.Read(files, cmd.Root().Reader)
			read <- result{prompts, err}
		}()
		select {
		case r := <-read:
			prompts = r.prompts
			err = r.err
		case <-ctx.Done():
			err = errors.New("interrupted while reading the prompt")
		}
		if err != nil {
			return nil, err
		}
	}
	for _, text := range cmd.StringSlice("p") {
		p, err := prompt.Literal(text)
		if err != nil {
			return nil, err
		}
		prompts = append(prompts, p)
	}
	if len(prompts) == 0 {
		return nil, usageError(cmd, errors.New("give a prompt, with --prompt FILE or -p TEXT"))
	}
	return prompts, nil
}
