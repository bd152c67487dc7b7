//go:build cgo && unix

package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/urfave/cli/v3"
)

var updateCommands = flag.Bool("update-commands", false, "write docs/commands.md again from --help")

const (
	commandsPage = "../../docs/commands.md"
	// commandsStart is the heading from which the page is made of --help.
	commandsStart = "## rangeprof\n"
)

func TestTheManualHasEveryHelpAndEachHasAnExample(t *testing.T) {
	var want strings.Builder
	version := regexp.MustCompile(`VERSION:\n.*\n\n`)
	eachCommand(rootCommand(), nil, func(path []string, _ *cli.Command) {
		help, err := exec.Command(path[0], append(path[1:], "--help")...).Output()
		name := strings.Join(path, " ")
		if err != nil || !regexp.MustCompile(`Examples?:\n +`+name).Match(help) {
			t.Errorf("%s --help has no example: %v\n%s", name, err, help)
		}
		text := regexp.MustCompile(`(?m) +$`).ReplaceAllString(version.ReplaceAllString(string(help), ""), "")
		fmt.Fprintf(&want, "## %s\n\n```text\n%s\n```\n\n", strings.Join(path, " "), strings.TrimSpace(text))
	})
	page, err := os.ReadFile(commandsPage)
	if err != nil {
		t.Fatal(err)
	}
	head, _, _ := strings.Cut(string(page), commandsStart)
	if current := head + strings.TrimSuffix(want.String(), "\n"); *updateCommands {
		err = os.WriteFile(commandsPage, []byte(current), 0o666)
	} else if string(page) != current {
		t.Error("docs/commands.md is out of date; run go test ./cmd/rangeprof -run Manual -update-commands")
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestCompletionOffersCommandsAndFlags(t *testing.T) {
	for args, want := range map[string]string{
		"completion bash":                          "rangeprof",
		"--generate-shell-completion":              "prescale",
		"check --pres --generate-shell-completion": "--prescale",
	} {
		out, err := exec.Command("rangeprof", strings.Fields(args)...).Output()
		if err != nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: %v\n%s", args, err, out)
		}
	}
}
