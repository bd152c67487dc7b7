package reports

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
)

// A Diff says what moved between two profiles.
type Diff struct {
	*gate.Diff
	runs [2]runSummary // old and new, with nothing judged
}

var sides = [2]string{gate.Old: "old", gate.New: "new"}

// Compare reads two profiles.
func Compare(ctx context.Context, before, after string, o gate.DiffOptions) (*Diff, error) {
	paths := []string{before, after}
	var open [2]*profile.Profile
	for side, path := range paths {
		p, err := profile.Open(path)
		if err != nil {
			return nil, err
		}
		defer p.Close()
		open[side] = p
	}
	o.OneFile = len(distinct(paths)) == 1
	compared, err := gate.Compare(ctx, open[gate.Old], open[gate.New], o)
	if err != nil {
		return nil, err
	}
	d := &Diff{Diff: compared}
	for side, path := range paths {
		r := &d.runs[side]
		r.File = filepath.Base(path)
		r.Assessment = &gate.Assessment{Ranges: d.Side(side), Shortfalls: d.Shortfalls(side)}
		r.Label = r.model()
	}
	return d, nil
}

// Outcome returns the gate's verdict, and unless that is Pass, a line that says
// why. With no gate nothing fails, and only an incomplete profile is Unjudged.
func (d *Diff) Outcome() (profile.Verdict, string) { return d.outcome(render.Plain) }

func (d *Diff) outcome(quote words.Quote) (profile.Verdict, string) {
	verdict, reason := d.Verdict()
	return verdict, d.describe(reason, quote)
}

// models says how the weights of the profiles differ, or may. It is empty if they
// are the same.
func (d *Diff) models(quote words.Quote) string {
	before := d.Old.Run.Model
	after := d.New.Run.Model
	switch d.Models {
	case profile.OtherModel:
		if before.Name == after.Name {
			return fmt.Sprintf("the profiles are of different models with the same name: fingerprints %s and %s",
				quote(words.ShortHash(before.Fingerprint)), quote(words.ShortHash(after.Fingerprint)))
		}
		return fmt.Sprintf("the profiles are of different models, %s and %s", quote(before.Name), quote(after.Name))
	case profile.OtherAdapters:
		return "the profiles were taken with different adapters"
	case profile.OtherQuantization:
		return "the profiles are of different model files, with one name and different quantizations"
	case profile.UnprovenModel:
		return "nothing proves that the profiles are of one model: " + d.IdentityDoubt()
	}
	return ""
}

func (d *Diff) wording(side int, quote words.Quote) wording {
	return wording{&d.runs[side], nil, quote}
}

func differs(c *profile.Change) bool { return c.Differing > 0 || c.Nonfinite[0] != c.Nonfinite[1] }
func beyond(c *profile.Change) bool  { return c.Beyond > 0 || c.Nonfinite[0] != c.Nonfinite[1] }

// moved lists what differs, the largest first. NaN and inf come before any ratio.
func (d *Diff) moved() []*profile.Change {
	list := slices.DeleteFunc(slices.Clone(d.Changes), func(c *profile.Change) bool { return !differs(c) })
	broke := func(c *profile.Change) int64 {
		return min(1, max(c.Nonfinite[0]-c.Nonfinite[1], c.Nonfinite[1]-c.Nonfinite[0]))
	}
	slices.SortStableFunc(list, func(a, b *profile.Change) int {
		return cmp.Or(cmp.Compare(broke(b), broke(a)), cmp.Compare(b.Ratio, a.Ratio))
	})
	return list
}

func seriesLabel(s profile.SiteKind, quote words.Quote) string {
	return fmt.Sprintf("the %s of %s", quote.Kind(s.Kind), quote.Site(s.Site.Name))
}

func (d *Diff) describeAll(reasons []gate.Reason, quote words.Quote) (lines []string) {
	for _, reason := range reasons {
		lines = append(lines, d.describe(reason, quote))
	}
	return lines
}

func (d *Diff) describe(r gate.Reason, quote words.Quote) string {
	side := "the " + sides[r.Side] + " profile"
	var changed string
	if r.Change != nil {
		changed = seriesLabel(r.Change.SiteKind, quote)
	}
	switch r.Cause {
	case gate.Moved:
		return fmt.Sprintf("%s moved by %s, more than %sx",
			changed, words.Ratio(r.Change.Ratio, d.Ratio), words.Exact(d.Ratio))
	case gate.EngineFault:
		return fmt.Sprintf("the engine of %s gave wrong results at %s, first at %s, which was %s",
			side, words.Count(r.Count, "place"), quote.Site(r.Fault.Site), recomputed(&r.Fault))
	case gate.NonfiniteColumns:
		return side + " has NaN or inf, from " + listSeries(r.Series, quote)
	case gate.ClampedColumns:
		return side + " has results clamped at 65504, from " + listSeries(r.Series, quote)
	case gate.NonfiniteWeight:
		return side + "'s model has NaN or inf in " + quote(r.Text)
	case gate.ControlFailed:
		return side + " fails its control run"
	case gate.Incomplete:
		return side + " is incomplete: " + quote(r.Text)
	case gate.OtherModel:
		return d.models(quote) + "; if that is meant, give --allow-other-model"
	case gate.UnpairedSites:
		return "only " + side + " has " + listSeries(r.Series, quote)
	case gate.UnpairedColumns:
		why := words.If(r.Change.Site.Experts > 0,
			", as where a token went to another expert; --extremes compares those too")
		return fmt.Sprintf("only %s has %s, from %s%s", side, words.Count(r.Count, "column"), changed, why)
	case gate.BoundAndMeasured:
		return "one profile has a bound and the other a measurement for " + words.Count(r.Count, "column") +
			", from " + changed
	case gate.NothingInCommon:
		return "the profiles have no column in common"
	case gate.AbsentKind:
		return "--kinds names " + r.Text + ", and neither profile has such a column"
	case gate.OnlyExtremes:
		return "no column could be paired, since " + d.Unlike +
			"; to gate on each site's extremes alone, give --extremes"
	case gate.SameFile:
		return "the old and the new profile are one file; name two"
	}
	return ""
}

// listSeries names the first of each kind, since one cause tends to touch every layer.
func listSeries(list []profile.SiteKind, quote words.Quote) string {
	var parts []string
	for _, kind := range profile.Kinds {
		of := slices.DeleteFunc(slices.Clone(list), func(s profile.SiteKind) bool { return s.Kind != kind })
		if len(of) > 0 {
			parts = append(parts, seriesLabel(of[0], quote)+words.AndMore(len(of)-1, "site"))
		}
	}
	return strings.Join(parts, "; ")
}
