// Package reports says what profiles show. [Summarize] reads them into one
// [Summary], and each [Format] renders that, so formats cannot disagree.
//
// Names and tokens come from models and prompts, and stay text in every format.
// A figure is never rounded across the edge of a window that the report shows.
package reports

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// usualExponent is the prescale that patches most often propose, 2^-6.
const usualExponent = -6

// A Summary is everything that a report says.
type Summary struct {
	// Windows are plain f16, 2^-6, and the gate's if it is another.
	Windows []profile.Window
	// Main is the window that findings refer to: the gate's, or else f16.
	Main  int
	Gated bool
	Runs  []Run
}

// A Run is the summary of one profile.
type Run struct {
	File string // its base name, since reports get posted
	*profile.Ranges
	Judgements []profile.Judgement // of the inputs, one for each window
	Shortfalls []string
}

// Summarize reads the profiles at paths. The gate may be nil.
func Summarize(ctx context.Context, paths []string, gate *profile.Window) (*Summary, error) {
	s := &Summary{Windows: []profile.Window{profile.Prescaled(0), profile.Prescaled(usualExponent)}, Gated: gate != nil}
	if gate != nil {
		if !slices.Contains(s.Windows, *gate) {
			s.Windows = append(s.Windows, *gate)
		}
		s.Main = slices.Index(s.Windows, *gate)
	}
	for _, path := range paths {
		run, err := summarize(ctx, path, s.Windows)
		if err != nil {
			return nil, err
		}
		s.Runs = append(s.Runs, run)
	}
	return s, nil
}

func summarize(ctx context.Context, path string, windows []profile.Window) (Run, error) {
	p, err := profile.Open(path)
	if err != nil {
		return Run{}, err
	}
	defer p.Close()
	ranges, err := p.Measure(ctx, windows...)
	if err != nil {
		return Run{}, err
	}
	run := Run{File: filepath.Base(path), Ranges: ranges, Shortfalls: p.Run.Shortfalls(profile.Input)}
	for i := range windows {
		run.Judgements = append(run.Judgements, ranges.Judge(profile.Input, i))
	}
	return run, nil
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

// Outcome returns the verdict on all the runs, and unless that is Pass, a line
// that says why. With no gate, only NaN and inf fail.
func (s *Summary) Outcome() (profile.Verdict, string) { return s.outcome(plain) }

func (s *Summary) outcome(st style) (verdict profile.Verdict, reason string) {
	for i := range s.Runs {
		if v, why := s.wording(i, st).outcome(); v > verdict {
			verdict, reason = v, why
		}
	}
	return verdict, reason
}

// A Format renders a Summary.
type Format func(*Summary) ([]byte, error)

var formats = []struct {
	name   string
	render Format
}{{"text", Text}, {"md", Markdown}, {"json", JSON}}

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
