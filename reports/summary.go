// Package reports says what saved profiles show: their report, advice on a prescale, and
// the diff of two. [Summarize] reads them into one [Summary], from which every format is
// made, so formats cannot disagree.
//
// A figure is never rounded across the edge of a window that the report shows.
package reports

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// Options say what a report checks profiles against, and what it shows.
type Options struct {
	// Policy is what findings refer to. It gives a verdict only if Gated.
	Policy gate.Policy
	Gated  bool
	// ShowAll gives every kind a table, and By, if set, regroups the tables.
	ShowAll bool
	By      profile.By
	// Flags are the arguments that ask for all this, for a report to quote.
	Flags []string
}

// A Summary is everything that a report says.
type Summary struct {
	Options
	// windows are plain f16, 2^-6, and the policy's if it is another.
	windows []profile.Window
	// main is the policy's window for inputs.
	main int
	runs []runSummary
}

// A runSummary is the summary of one profile.
type runSummary struct {
	File string // its base name, since reports get posted
	// Label is the model's name, with the file's if another run has that name too.
	Label string
	*gate.Assessment
	OnModel    *gate.ModelVerdict
	Judgements []profile.Judgement // of the inputs, one for each of the Summary's windows
	// Grouped are the Rows as Options.By has them, and Tables those of the kinds shown.
	Grouped, Tables []profile.Row

	reopen reopener
}

// Summarize reads the profiles at paths. A file that is named twice, as by two
// globs, counts once.
func Summarize(ctx context.Context, paths []string, o Options) (*Summary, error) {
	if err := o.Policy.Validate(); err != nil {
		return nil, err
	}
	if !o.Gated && o.Policy.Kinds == nil && o.Policy.Backend == "" {
		o.Policy.Kinds = []profile.Kind{profile.Input} // with no gate, a kind that was left out is not missed
	}
	s := &Summary{Options: o, windows: words.UsualWindows()}
	own := o.Policy.InputWindow()
	if !slices.Contains(s.windows, own) {
		s.windows = append(s.windows, own)
	}
	s.main = slices.Index(s.windows, own)
	runsNamed := map[string]int{}
	for _, path := range distinct(paths) {
		run, err := s.summarize(ctx, path)
		if err != nil {
			return nil, err
		}
		s.runs = append(s.runs, run)
		runsNamed[run.Label]++
	}
	for i := range s.runs {
		if r := &s.runs[i]; runsNamed[r.Label] > 1 {
			r.Label = r.File + ": " + r.Label
		}
	}
	if err := o.Policy.CheckUse(s.assessments(), o.Gated); err != nil {
		return nil, err
	}
	return s, nil
}

// distinct drops each path that leads to the same file as an earlier one.
func distinct(paths []string) (kept []string) {
	var seen []os.FileInfo
	for _, path := range paths {
		info, err := os.Stat(path) // opening it will report any error
		if err != nil || !slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			kept = append(kept, path)
			seen = append(seen, info)
		}
	}
	return kept
}

func (s *Summary) summarize(ctx context.Context, path string) (run runSummary, err error) {
	p, err := profile.Open(path)
	if err != nil {
		return run, err
	}
	defer p.Close()
	if run.Assessment, err = gate.CheckPolicy(ctx, p, &s.Policy, s.windows...); err != nil {
		return run, err
	}
	run.File = filepath.Base(path)
	run.OnModel = gate.VerdictOn(run.Assessment)
	run.Grouped = run.Rows
	run.Label = run.model()
	run.reopen = newReopener(ctx, path, p.Run, run.Run.Sites)
	for i := range s.windows {
		run.Judgements = append(run.Judgements, run.Judge(profile.Input, i))
	}
	if s.By != "" {
		run.Grouped, err = p.Regroup(ctx, run.Ranges, s.By)
	}
	run.Tables = slices.DeleteFunc(slices.Clone(run.Grouped), func(row profile.Row) bool {
		return !s.ShowAll && row.Kind != profile.Input
	})
	return run, err
}

// model names the run's model, and its quantization.
func (r *runSummary) model() string { return words.Model(r.Run.Model, r.File) }

// inputs returns the rows of the input table.
func (r *runSummary) inputs() []profile.Row {
	return slices.DeleteFunc(slices.Clone(r.Rows), func(row profile.Row) bool { return row.Kind != profile.Input })
}

// excerpt returns the text of a column's token, if the profile kept it.
func (r *runSummary) excerpt(c *profile.Column) (string, bool) {
	for _, e := range r.Run.Excerpts {
		if e.Prompt == c.Prompt && e.Position == c.Position {
			return e.Text, true
		}
	}
	return "", false
}

// mixedBuilds warns that the runs are not all from one engine, if so.
func (s *Summary) mixedBuilds(quote words.Quote) string {
	var builds []string
	for i := range s.runs {
		e := s.runs[i].Run.Engine
		libraries := words.If(e.Hash != "", "libraries "+words.ShortHash(e.Hash))
		name := strings.Join(words.Present(words.EngineName(e), words.ShortHash(e.Commit), libraries), " ")
		if !slices.Contains(builds, name) {
			builds = append(builds, name)
			if len(builds) > words.MaxNamed {
				break
			}
		}
	}
	if len(builds) < 2 {
		return ""
	}
	for i, name := range builds {
		builds[i] = quote(cmp.Or(name, "unknown"))
	}
	if len(builds) > words.MaxNamed {
		builds[words.MaxNamed] = "and more"
	}
	return "Warning: these profiles come from different builds of llama.cpp: " + strings.Join(builds, ", ") + "."
}

// LacksOnlyShards reports whether the first profile is a shard that did its whole share.
func (s *Summary) LacksOnlyShards() bool { return s.runs[0].Run.LacksOnlyShards() }
