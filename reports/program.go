package reports

import (
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// Alarm is the line that tells of a program's first fault while it still runs.
func Alarm(f profile.Fault) string {
	quote := words.Quote(render.Plain)
	what := "first NaN or inf"
	if f.Clamped {
		what = "first result clamped at 65504"
	}
	line := fmt.Sprintf("%s at %s on %s", what, quote.Site(f.Site), quote(f.Device))
	if f.Position != profile.None {
		line += fmt.Sprint(", token ", f.Position)
	}
	if f.Cause == profile.CauseOverflow {
		line += fmt.Sprintf(": its %s reaches %s", quote.Kind(f.Kind), words.Magnitude(f.Value))
	}
	return line
}

// program describes the program that a profile was taken in, if there was one.
func (w wording) program() []string {
	f := w.facts()
	p := f.Program
	if p == nil {
		return nil
	}
	phrases := words.Present(w.quote(p.Name), w.quote(p.Status),
		words.If(p.Processes > 1, fmt.Sprint(p.Processes, " processes")),
		words.If(f.WarmupTokens > 0, words.Count(f.WarmupTokens, "warm-up token")+" left out"))
	for _, model := range p.Models {
		phrases = append(phrases, "also "+w.quote(model))
	}
	return phrases
}

// repeatAttached is repeat for a profile that was taken in another program.
func (r *runSummary) repeatAttached() string {
	args := slices.Concat([]string{"attach"}, r.Run.Settings.Flags)
	if every := r.Run.Program.Every; every > 1 {
		args = append(args, "--every", fmt.Sprint(every))
	}
	return command(append(args, "-o", r.File, "--", r.Run.Program.Name, "ARGS...")...)
}
