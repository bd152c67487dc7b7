package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v3"
)

// useAttach is the next step for what only llama.cpp's own programs can do.
const useAttach = "profile llama.cpp's own program with rangeprof attach -- PROGRAM ARGS"

// autoChatFlag is a hidden flag for what llama-cli does by default: -cnv, if there is a template.
const autoChatFlag = "cnv-if-template"

var (
	llamaProgram = regexp.MustCompile(`(?:^|[/\\])llama(?:-(cli|completion|server|perplexity|mtmd-cli))?(?:\.exe)?$`)
	// otherProgram matches the programs whose flags have other meanings.
	otherProgram = regexp.MustCompile(
		`(?:^|[/\\])(llama-(?:(?:batched-)?bench|embedding|imatrix|run|simple|speculative|tts))(?:\.exe)?$`)
	// assignment matches a shell's setting of a variable.
	assignment = regexp.MustCompile(`^[A-Z][A-Z0-9_]*=`)
	// llamaCommands are those of the one program, llama, that run a model.
	llamaCommands = []string{"serve", "server", "cli", "client", "completion", "complete", "perplexity"}
	// flagName matches what the parser takes for a flag, which -1 is not.
	flagName = regexp.MustCompile(`(?s)^--?(\pL[^=]*)(?:=(.*))?$`)

	// opposites has llama.cpp's flags that only ask for the default, each with the flag that it undoes.
	opposites = map[string]string{
		"mmap": "no-mmap", "kvo": "nkvo", "kv-offload": "nkvo", "op-offload": "no-op-offload", "repack": "no-repack",
		"mmproj-offload": "no-mmproj-offload", "prefill-assistant": "no-prefill-assistant",
		"reasoning-preserve": "no-reasoning-preserve",
	}
)

// A pastedLine is a command line for llama.cpp, on its way to being one for rangeprof.
type pastedLine struct {
	cmd     *cli.Command
	program string // llama.cpp's that the line names, such as server; or empty
	path    string // the program as it was written
	args    []string
	given   map[string]bool // the command's flags, by their first names
	// hasModel tells that the line names a model in any of the ways.
	hasModel bool
	ignored  []string
}

// translatePasted lets a command that runs a model take llama.cpp's command line and its
// LLAMA_ARG_ variables. The commands' names must come first in args. The notes say what was
// ignored or came from the environment, and have no values, since one may be a key.
func translatePasted(root *cli.Command, args, environment []string) (translated, notes []string, err error) {
	cmd := root
	start := 1
	for start < len(args) && cmd.Command(args[start]) != nil {
		cmd = cmd.Command(args[start])
		start++
	}
	if findFlag(cmd, "hf") == nil || asksForHelp(args[start:]) {
		return args, nil, nil
	}
	line := pastedLine{cmd: cmd, given: map[string]bool{}}
	if err := line.add(args[start:]); err != nil {
		help := []string{"--help"}
		return nil, nil, fmt.Errorf("%w; see rangeprof %s", err, strings.Join(slices.Concat(args[1:start], help), " "))
	}
	preset, taken, err := line.fromEnvironment(environment)
	if err != nil {
		return nil, nil, err
	}
	if strings.ContainsAny(line.path, `/\`) && !exists(line.path) && !line.given["llama"] {
		notes = append(notes, line.path+" is not here, so another llama.cpp runs; name one with --llama")
	}
	if len(taken) > 0 {
		notes = append(notes, "Taken from the environment: "+strings.Join(taken, ", "))
	}
	if len(line.ignored) > 0 {
		notes = append(notes, "Ignored, as changing no activation of a prompt: "+strings.Join(line.ignored, ", "))
	}
	return slices.Concat(args[:start], line.programDefaults(), preset, line.args), notes, nil
}

func asksForHelp(words []string) bool {
	if len(words) > 0 && slices.Contains([]string{"help", "h", "completion"}, words[0]) {
		return true
	}
	return slices.Contains(words, "--generate-shell-completion") ||
		len(words) == 1 && slices.Contains([]string{"-h", "--help", "--version"}, words[0])
}

// findFlag returns the command's flag of that name, or nil.
func findFlag(cmd *cli.Command, name string) cli.Flag {
	i := slices.IndexFunc(cmd.Flags, func(f cli.Flag) bool { return slices.Contains(f.Names(), name) })
	if i < 0 {
		return nil
	}
	return cmd.Flags[i]
}

// addArgument takes what is no flag: llama.cpp's program, or else the model.
func (l *pastedLine) addArgument(words []string) (rest []string, err error) {
	word := words[0]
	program := llamaProgram.FindStringSubmatch(word)
	switch {
	case l.program != "" || l.hasModel:
	case program != nil && program[1] != "":
		l.program = program[1]
		l.path = word
		return words[1:], nil
	case program != nil && len(words) > 1 && slices.Contains(llamaCommands, words[1]):
		l.program = words[1]
		l.path = word
		return words[2:], nil
	case otherProgram.MatchString(word):
		return nil, fmt.Errorf("the command line of %s cannot be pasted; %s",
			otherProgram.FindStringSubmatch(word)[1], useAttach)
	case assignment.MatchString(word) && !exists(word): // its value may be a token
		return nil, fmt.Errorf("put %s... before rangeprof, where the shell sets it", assignment.FindString(word))
	}
	l.hasModel = true
	l.args = append(l.args, word)
	return words[1:], nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// programDefaults returns the program's engine and defaults as flags, which later ones override.
func (l *pastedLine) programDefaults() (args []string) {
	if strings.Contains(l.path, "/") && exists(l.path) {
		args = append(args, "--llama", l.path)
	}
	if l.program != "" && l.cmd.Name != "verify" { // which has batch sizes of its own
		args = append(args, "-ub", "512")
	}
	switch l.program {
	case "":
		return args
	case "perplexity":
		return append(args, "-c", "512", "--no-parse-special")
	case "server", "serve":
		return append(args, "-c", "0")
	}
	return append(args, "-c", "0", "-e", spell(autoChatFlag))
}

func (l *pastedLine) add(words []string) (err error) {
	for len(words) > 0 && words[0] != "--" && err == nil {
		m := flagName.FindStringSubmatch(words[0])
		if m == nil {
			words, err = l.addArgument(words)
			continue
		}
		spelled, value, hasValue := strings.Cut(words[0], "=")
		name := strings.ReplaceAll(m[1], "_", "-")
		if hasValue {
			_, err = l.addFlag(spelled, name, []string{value}, true)
			words = words[1:]
		} else {
			words, err = l.addFlag(spelled, name, words[1:], false)
		}
	}
	l.hasModel = l.hasModel || len(words) > 1 || l.given["m"] || l.given["hf"]
	l.args = append(l.args, words...)
	return err
}

// addFlag takes a flag, and returns the words that follow its values. Joined tells that
// the one word is a value which stood after an equals sign.
func (l *pastedLine) addFlag(spelled, name string, words []string, joined bool) (rest []string, err error) {
	if l.program != "" && name == "prompt" { // llama.cpp's is a text, and rangeprof's a file
		name = "p"
	}
	flag := findFlag(l.cmd, name)
	values, isIgnored := ignoredFlags[name]
	switch {
	case flag != nil:
		l.given[flag.Names()[0]] = true
		return l.addOwn(flag, name, words, joined), nil
	case slices.Contains([]string{"h", "help", "version"}, name):
		l.args = append(l.args, spelled)
		return words, nil
	case opposites[name] != "" && !joined:
		l.given[opposites[name]] = true
		l.args = append(l.args, spell(opposites[name])+"=false")
		return words, nil
	case slices.Contains([]string{"mmproj", "mm", "image"}, name):
		return nil, fmt.Errorf("%s: %s takes no images; leave it out, or profile them with "+
			"rangeprof MODEL.gguf --mmproj FILE --image FILE", spelled, l.cmd.Name)
	case !isIgnored:
		return nil, fmt.Errorf("the flag %s is not defined; if it is llama.cpp's, %s", spelled, useAttach)
	}
	if values == optionalValue {
		values = 0
		if len(words) > 0 && slices.Contains([]string{"on", "off", "auto"}, onOrOff(words[0])) {
			values = 1
		}
	}
	if values > len(words) {
		return nil, fmt.Errorf("%s needs a value", spelled)
	}
	if !slices.Contains(l.ignored, spelled) {
		l.ignored = append(l.ignored, spelled)
	}
	return words[values:], nil
}

// addOwn takes one of the command's flags, in the forms of older builds too.
func (l *pastedLine) addOwn(flag cli.Flag, name string, words []string, joined bool) (rest []string) {
	spelled := spell(name)
	switch first := flag.Names()[0]; {
	case joined:
		l.args = append(l.args, spelled+"="+words[0])
		return nil
	case first == "fa" && (len(words) == 0 || flagName.MatchString(words[0]) || strings.HasSuffix(words[0], ".gguf")):
		l.args = append(l.args, spelled, "on")
		return words
	case first == "lora-scaled" && len(words) > 1 && isNumber(words[1]):
		l.args = append(l.args, spelled, words[0]+":"+words[1])
		return words[2:]
	case len(words) > 0 && takesValue(l.cmd, name):
		l.args = append(l.args, spelled, words[0])
		return words[1:]
	}
	l.args = append(l.args, spelled)
	return words
}

func isNumber(word string) bool {
	_, err := strconv.ParseFloat(word, 64)
	return err == nil
}

// onOrOff turns llama.cpp's other spellings of on, off and auto into those.
func onOrOff(value string) string {
	switch value {
	case "1", "true", "enabled":
		return "on"
	case "0", "false", "disabled":
		return "off"
	case "-1":
		return "auto"
	}
	return value
}
