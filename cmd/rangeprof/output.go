package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/profile"
)

// shardSuffix ends the name of each file of a split model.
var shardSuffix = regexp.MustCompile(`-\d{5}-of-\d{5}$`)

// createProfile starts the profile that -o names. Without -o it takes a fresh
// name in the current folder, after the file that is profiled.
func createProfile(cmd *cli.Command, run profile.Run, after string, inputs []string) (*profile.Writer, error) {
	if !cmd.IsSet("o") {
		stem := shardSuffix.ReplaceAllString(strings.TrimSuffix(filepath.Base(after), ".gguf"), "")
		return profile.Create(stem+".arrow", run, profile.FreshName)
	}
	path := cmd.String("o")
	if path == "-" {
		return nil, errors.New("-o -: a profile cannot go to standard output; name a file")
	}
	if input, found := findInput(path, inputs); found {
		return nil, fmt.Errorf("-o %s would overwrite the input %s; name another file", path, input)
	}
	return profile.Create(path, run, profile.Replace)
}

// findInput returns the input that an existing file is, or lies within.
func findInput(path string, inputs []string) (input string, found bool) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", false
	}
	path, _ = filepath.Abs(path) // only the current folder's loss can fail it
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		info, _ := os.Stat(path)
		for _, input := range inputs {
			other, _ := os.Stat(input)
			if input == "-" {
				other, _ = os.Stdin.Stat()
			}
			if info != nil && other != nil && os.SameFile(info, other) {
				return input, true
			}
		}
	}
	return "", false
}
