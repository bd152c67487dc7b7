//go:build cgo && unix

package main

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/urfave/cli/v3"
)

var (
	codeBlock = regexp.MustCompile("(?s)```(?:sh|console|yaml)\n(.*?)```|Examples?:\n(.*?)\n\n")
	// invocation matches a rangeprof command up to what a shell would take for its own.
	invocation = regexp.MustCompile(`(?m)(?:^ *|\$ |run: |&& |')rangeprof ((?:"[^"]*"| '[^'\n]*'|[^\n#|>&'"])*)`)
	shellWord  = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|\$\{\{.*?\}\}|[^\s"])+`)
)

// parses runs a command line as far as its action, and checks the flags that
// need neither files nor an engine.
func parses(ctx context.Context, line string) error {
	root := rootCommand()
	eachCommand(root, nil, func(_ []string, cmd *cli.Command) {
		cmd.Action = func(_ context.Context, cmd *cli.Command) error {
			_, err := parseEngineFlags(cmd)
			return err
		}
	})
	args := append([]string{"rangeprof"}, shellWord.FindAllString(line, -1)...)
	for i, arg := range args {
		args[i] = strings.Trim(arg, "'")
	}
	args, _, err := translatePasted(root, commandFirst(root, args), nil)
	if err != nil {
		return err
	}
	return root.Run(ctx, args)
}

// The examples that need real models are run in full by make test-models.
func TestEveryExampleInTheManualParses(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	examples := 0
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range codeBlock.FindAllStringSubmatch(string(text), -1) {
			for _, match := range invocation.FindAllStringSubmatch(strings.ReplaceAll(block[1]+block[2], "\\\n", " "),
				-1) {
				examples++
				if parses(t.Context(), match[1]) != nil {
					t.Errorf("%s: rangeprof %s: %v", filepath.Base(page), match[1], parses(t.Context(), match[1]))
				}
			}
		}
	}
	if examples < 30 || parses(t.Context(), "check a.arrow --prescales 1") == nil {
		t.Errorf("found %d examples, or a misspelt flag parses", examples)
	}
}
