//go:build cgo && unix

package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/prompt"
)

// promptFlags returns the flags that give a model its prompts.
func promptFlags() []cli.Flag {
	sources := []cli.Flag{
		&cli.StringSliceFlag{
			Name: "prompt", Aliases: []string{"f", "file"}, Local: true,
			Usage: "read prompts from `FILE`: text, .json, .jsonl, a folder, or - for stdin (default: a built-in text)",
		},
		&cli.StringSliceFlag{Name: "p", Local: true, Usage: "use `TEXT` as a prompt"},
	}
	return slices.Concat(sources, promptChangeFlags())
}

// promptChangeFlags returns the flags that say what is made of the prompts.
func promptChangeFlags() []cli.Flag {
	return append([]cli.Flag{
		&cli.IntFlag{
			Name: "chunks", Value: -1, Local: true, HideDefault: true, Config: cli.IntegerConfig{Base: 10},
			Usage: "run only the first `N` chunks of the prompts, which may then be of any size",
		},
		&cli.BoolFlag{Name: "e", Aliases: []string{"escape"}, Local: true, Usage: `read \n, \t and the like in a text`},
		&cli.BoolFlag{Name: "no-escape", Local: true, Hidden: true},
		&cli.BoolFlag{Name: "no-parse-special", Local: true, Usage: "take a special token's name in a text for text"},
	}, chatFlags()...)
}

// readPrompts reads promptFlags into the workload, whose options have been parsed.
func (w *workload) readPrompts(ctx context.Context, cmd *cli.Command) (err error) {
	chunks := cmd.Int("chunks")
	if chunks != -1 && (chunks < 1 || chunks > prompt.MaxBytes) {
		return fmt.Errorf("--chunks %d: give a number from 1 to %d, or -1 for all", chunks, prompt.MaxBytes)
	}
	w.options.MaxChunks = max(0, chunks)
	w.options.Chat, err = parseChatFlags(cmd)
	if err != nil {
		return err
	}
	changes, err := parsePromptChanges(cmd)
	if err != nil {
		return err
	}
	w.prompts, err = givenPrompts(ctx, cmd, w.options.MaxChunks)
	if err != nil {
		return err
	}
	for i := range w.prompts {
		p := &w.prompts[i]
		if err := changes.Apply(p); err != nil {
			return err
		}
		if len(p.Messages) > 0 && p.BuiltIn == 0 && cmd.Bool("no-jinja") {
			return errors.New("--no-jinja has llama.cpp guess at a chat's format, and rangeprof does not; " +
				"leave it out, or watch that program with rangeprof attach")
		}
	}
	return nil
}

func parsePromptChanges(cmd *cli.Command) (c prompt.Changes, err error) {
	c.Escape = cmd.Bool("e") && !cmd.Bool("no-escape")
	c.NoSpecial = cmd.Bool("no-parse-special")
	c.System, err = textOrFile(cmd, "sys", "sysf")
	c.Chat = cmd.Bool("cnv") || c.System != ""
	if c.Chat && cmd.Bool("no-cnv") {
		return c, errors.New("-no-cnv keeps a text out of a chat, so it cannot go with -cnv, -sys or -sysf")
	}
	if cmd.IsSet("image") && !cmd.Bool("no-cnv") { // as in llama-mtmd-cli
		c.Chat = true
	}
	if c.NoSpecial && (c.Chat || cmd.IsSet("image")) {
		return c, errors.New("a chat or an image needs its special tokens; leave out --no-parse-special")
	}
	return c, err
}

// givenPrompts returns the prompts of files, then the literal ones. Only if neither flag is
// there does it return the built-in text: an empty value, as from an unset variable, is an error.
func givenPrompts(ctx context.Context, cmd *cli.Command, chunks int) ([]prompt.Prompt, error) {
	if !cmd.IsSet("prompt") && !cmd.IsSet("p") {
		if cmd.IsSet("image") {
			return []prompt.Prompt{{Text: imageQuestion}}, nil
		}
		return prompt.BuiltIn(), nil
	}
	prompts, err := readPromptFiles(ctx, cmd, chunks)
	if err != nil {
		return nil, err
	}
	for _, text := range cmd.StringSlice("p") {
		p, err := prompt.Literal(text)
		if err != nil {
			return nil, err
		}
		prompts = append(prompts, p)
	}
	if len(prompts) == 0 {
		return nil, usageError(cmd, errors.New("the prompt is empty; give --prompt FILE or -p TEXT, or neither"))
	}
	return prompts, nil
}

func readPromptFiles(ctx context.Context, cmd *cli.Command, chunks int) ([]prompt.Prompt, error) {
	// A read from a terminal or a pipe can wait for ever, and cannot be cancelled.
	type result struct {
		prompts []prompt.Prompt
		err     error
	}
	read := make(chan result, 1)
	go func() {
		prompts, err := prompt.ReadStart(cmd.StringSlice("prompt"), cmd.Root().Reader, chunks)
		read <- result{prompts, err}
	}()
	select {
	case r := <-read:
		return r.prompts, r.err
	case <-ctx.Done():
		return nil, errors.New("interrupted while reading the prompt")
	}
}

// promptFiles returns the files that promptFlags name, which no output may replace.
func promptFiles(cmd *cli.Command) []string {
	files := append(slices.Clone(cmd.StringSlice("prompt")), cmd.String("sysf"), cmd.String("chat-template-file"))
	return slices.DeleteFunc(files, func(path string) bool { return path == "" })
}

// publicPromptFlags returns the promptChangeFlags that were given, less any text or folder.
func publicPromptFlags(cmd *cli.Command) (args []string) {
	for _, flag := range promptChangeFlags() {
		name := flag.Names()[0]
		if !cmd.IsSet(name) {
			continue
		}
		switch value := cmd.Value(name).(type) {
		case bool:
			if value {
				args = append(args, spell(name))
			}
		case []string:
			for _, item := range value {
				args = append(args, spell(name), publicPromptValue(cmd, name, item))
			}
		default:
			args = append(args, spell(name), publicPromptValue(cmd, name, fmt.Sprint(value)))
		}
	}
	return args
}

// plainVariables matches --chat-template-kwargs that has only switches, numbers and levels of effort.
var plainVariables = regexp.MustCompile(`^\{(\s*"\w+"\s*:\s*(true|false|\d+|"(low|medium|high)")\s*,?)*\}$`)

func publicPromptValue(cmd *cli.Command, flag, value string) string {
	switch {
	case flag == "sysf" && cmd.Bool("no-text"):
		return "FILE"
	case flag == "sysf", flag == "chat-template-file":
		return filepath.Base(value)
	case flag == "sys":
		return "TEXT"
	case plainValue.MatchString(value), plainVariables.MatchString(value):
		return value
	}
	return "TEXT"
}
