package reports

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
)

// repeat returns the command that would take the profile again. Capitals stand
// for what a profile does not keep.
func (r *runSummary) repeat() string {
	f := &r.Run
	var settings []string
	for _, name := range slices.Sorted(maps.Keys(f.Engine.Env)) {
		settings = append(settings, shellWord(name)+"="+shellWord(f.Engine.Env[name]))
	}
	if f.Program != nil {
		return strings.Join(append(settings, r.repeatAttached()), " ")
	}
	args := []string{"-m", f.Model.File}
	switch {
	case f.Model.File == "":
		args[1] = "MODEL"
	case r.isFromHub():
		args[0] = "-hf"
	}
	prompts := r.promptFiles()
	if len(prompts) > words.MaxNamed {
		prompts = []string{"FOLDER"}
	}
	for _, name := range prompts {
		switch name {
		case "":
			args = append(args, "-p", "TEXT")
		case standardInput:
			args = append(args, "--prompt", "-")
		default:
			args = append(args, "--prompt", name)
		}
	}
	if len(f.Images) > 0 {
		args = append(args, "--mmproj", "PROJECTOR")
	}
	for _, image := range f.Images {
		args = append(args, "--image", cmp.Or(image.Name, "IMAGE"))
	}
	args = slices.Concat(args, f.Settings.Flags, []string{"-o", r.File})
	return strings.Join(append(settings, command(args...)), " ")
}

// isFromHub reports whether -hf brought the model. A file's name has lost its folder, and so has no slash.
func (r *runSummary) isFromHub() bool { return strings.Contains(r.Run.Model.File, "/") }

// promptFiles lists the prompts' files, up to one more than words.MaxNamed. A prompt that had no file
// has an empty name, and the built-in text is left out.
func (r *runSummary) promptFiles() (names []string) {
	for _, p := range r.Run.Prompts {
		name := recordLine.ReplaceAllString(p.Name, "")
		if p.BuiltIn == 0 && !slices.Contains(names, name) && len(names) <= words.MaxNamed {
			names = append(names, name)
		}
	}
	return names
}

// standardInput is the name of a prompt that was read from there.
const standardInput = "stdin"

// recordLine matches what follows the file in the name of a JSON record.
var recordLine = regexp.MustCompile(`:\d+$`)

// repeat returns the command that prints this report again.
func (s *Summary) repeat() string {
	args := []string{"report"}
	for i := range s.runs {
		file := s.runs[i].File
		if strings.HasPrefix(file, "-") {
			file = "./" + file
		}
		args = append(args, file)
	}
	if len(s.runs) > maxListed {
		args = []string{"report", "PROFILES"}
	}
	return command(slices.Concat(args, s.Flags, []string{"--format", "md"})...)
}

// maxListed is how many profiles a command names.
const maxListed = 50

func command(args ...string) string {
	line := "rangeprof"
	for _, arg := range args {
		line += " " + shellWord(arg)
	}
	return line
}

var plainWord = regexp.MustCompile(`^[\w./:,+-][\w./:,+^=-]*$`)

// shellWord quotes text for a POSIX shell, if it needs that.
func shellWord(text string) string { return shellQuote(render.Plain(text)) }

// shellQuote is shellWord for text that is printable, and must not be cut short.
func shellQuote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
