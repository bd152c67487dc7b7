// Package reports says what profiles show. [Summarize] reads them into one
// [Summary], and each [Format] renders that, so formats cannot disagree.
//
// Names and tokens come from models and prompts, and stay text in every format.
// A figure is never rounded across the edge of a window that the report shows.
package reports

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// usualExponent is the prescale that patches most often propose, 2^-6.
const usualExponent = -6

// Options say what a report holds profiles to, and what it shows.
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
	// Windows are plain f16, 2^-6, and the policy's if it is another.
	Windows []profile.Window
	// Main is the policy's window for inputs.
	Main int
	Runs []Run
}

// A Run is the summary of one profile.
type Run struct {
	File string // its base name, since reports get posted
	// Label is the model's name, with the file's if another run has that name too.
	Label string
	*gate.Assessment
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
	s := &Summary{Options: o, Windows: []profile.Window{profile.Prescaled(0), profile.Prescaled(usualExponent)}}
	own := o.Policy.InputWindow()
	if !slices.Contains(s.Windows, own) {
		s.Windows = append(s.Windows, own)
	}
	s.Main = slices.Index(s.Windows, own)
	namesakes := map[string]int{}
	for _, path := range distinct(paths) {
		run, err := s.summarize(ctx, path)
		if err != nil {
			return nil, err
		}
		s.Runs = append(s.Runs, run)
		namesakes[run.Label]++
	}
	for i := range s.Runs {
		if r := &s.Runs[i]; namesakes[r.Label] > 1 {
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
			kept, seen = append(kept, path), append(seen, info)
		}
	}
	return kept
}

func (s *Summary) summarize(ctx context.Context, path string) (run Run, err error) {
	p, err := profile.Open(path)
	if err != nil {
		return run, err
	}
	defer p.Close()
	if run.Assessment, err = gate.Assess(ctx, p, &s.Policy, s.Windows...); err != nil {
		return run, err
	}
	run.File, run.Grouped = filepath.Base(path), run.Rows
	run.Label, run.reopen = run.model(), newReopener(ctx, path, p.Run)
	for i := range s.Windows {
		run.Judgements = append(run.Judgements, run.Judge(profile.Input, i))
	}
	if s.By != "" {
		run.Grouped, err = p.Regroup(ctx, run.Ranges, s.By)
	}
	run.Tables = slices.DeleteFunc(slices.Clone(run.Grouped), func(row profile.Row) bool { return !s.ShowAll && row.Kind != profile.Input })
	return run, err
}

// model names the run's model, and its quantization.
func (r *Run) model() string {
	m := r.Run.Model
	name := cmp.Or(m.Name, m.File, r.File)
	if !strings.Contains(name, m.Quantization) {
		name += " " + m.Quantization
	}
	return name
}

// inputs returns the rows of the input table.
func (r *Run) inputs() []profile.Row {
	return slices.DeleteFunc(slices.Clone(r.Rows), func(row profile.Row) bool { return row.Kind != profile.Input })
}

// excerpt returns the text of a column's token, if the profile kept it.
func (r *Run) excerpt(c *profile.Column) (string, bool) {
	for _, e := range r.Run.Excerpts {
		if e.Prompt == c.Prompt && e.Position == c.Position {
			return e.Text, true
		}
	}
	return "", false
}

// mixedBuilds warns that the runs are not all from one engine, if so.
func (s *Summary) mixedBuilds(quote style) string {
	var builds []string
	for i := range s.Runs {
		e := s.Runs[i].Run.Engine
		if name := strings.Join(present(e.Build, short(e.Commit), nonzero(len(e.Hash), "libraries "+short(e.Hash))), " "); !slices.Contains(builds, name) {
			if builds = append(builds, name); len(builds) > maxNamed {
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
	if len(builds) > maxNamed {
		builds[maxNamed] = "and more"
	}
	return "Warning: these profiles come from different builds of llama.cpp: " + strings.Join(builds, ", ") + "."
}

// A Format renders a Summary.
type Format func(*Summary) ([]byte, error)

var formats = []struct {
	name   string
	render Format
}{{"text", Text}, {"md", Markdown}, {"json", JSON}, {"csv", CSV}, {"html", HTML}, {"svg", SVG}, {"junit", JUnit}}

// FormatNames lists what ParseFormat takes. The first is the default.
func FormatNames() (names []string) {
	for _, f := range formats {
		names = append(names, f.name)
	}
	return names
}

// ParseFormat returns the Format with that name.
func ParseFormat(name string) (Format, error) {
	if i := slices.Index(FormatNames(), name); i >= 0 {
		return formats[i].render, nil
	}
	return nil, fmt.Errorf("the formats are %s", strings.Join(FormatNames(), ", "))
}

// Write renders s to w.
func (f Format) Write(w io.Writer, s *Summary) error {
	report, err := f(s)
	if err == nil {
		_, err = w.Write(report)
	}
	if err != nil {
		return fmt.Errorf("cannot write the report: %w", err)
	}
	return nil
}
