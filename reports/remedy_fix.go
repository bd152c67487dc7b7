package reports

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// fixStep promises nothing, since only the model's graph says what can be rescaled. Its command
// repeats the run's tokens, since fix mends only what it sees.
func (w wording) fixStep(r gate.Remedy) render.Step {
	args := []string{"fix", w.modelFile()}
	if w.isFromHub() {
		args = []string{"fix", "-hf", w.facts().Model.File}
	}
	names := w.promptFiles()
	hasFiles := w.facts().Program == nil && len(names) <= words.MaxNamed &&
		!slices.Contains(names, "") && !slices.Contains(names, standardInput)
	if hasFiles {
		for _, name := range names {
			args = append(args, "--prompt", name)
		}
	}
	args = slices.Concat(args, flagsForFix(w.facts().Settings.Flags), []string{"-o", w.modelFileWith("fixed")})
	what := "the weights to fit"
	if r.Partial {
		what = "the weights to fit only " + w.siteList(r.Sites)
	}
	isLeft := func(b *gate.Backend) bool { return !slices.Contains(r.Backends, b) }
	if slices.ContainsFunc(w.OnModel.Breaks, isLeft) {
		what += " on " + backendNames(r.Backends)
	}
	text := fmt.Sprintf("Tries to rescale %s, and says what is left.", what)
	text += words.If(!hasFiles, " Add your prompt.")
	text += words.If(slices.Contains(args, "TEXT"), " Put the run's own text for TEXT.")
	return render.Step{Label: "mend the file", Command: command(args...), Text: text}
}

// These match the flags that decide a run's file, its tokens and their positions.
var (
	switchForFix = regexp.MustCompile(`^--?(e|(no-)?(escape|parse-special|cnv|reasoning-preserve|prefill-assistant))$`)
	optionForFix = regexp.MustCompile(`^--?(hff|c|n|chunks|sysf?|chat-template.*|reasoning(-effort)?|(rope|yarn)-.*)$`)
)

// flagsForFix returns those of a run's flags.
func flagsForFix(flags []string) (args []string) {
	for i, flag := range flags {
		switch {
		case switchForFix.MatchString(flag):
			args = append(args, flag)
		case optionForFix.MatchString(flag) && i+1 < len(flags):
			args = append(args, flag, flags[i+1])
		}
	}
	return args
}
