package reports

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// noticeableRatio is what a diff with no gate calls a real move. Backends round
// products differently, which alone moves maxima by a few hundredths.
const noticeableRatio = 1.1

// DiffOptions say what a diff compares, and whether it gates.
type DiffOptions struct {
	// Ratio is the gate's, or 0 for none.
	profile.DiffOptions
	AllowRepaired bool
	// AllowOtherModel lets the gate pass two models, or two sets of adapters.
	AllowOtherModel bool
}

// A Diff says what moved between two profiles.
type Diff struct {
	*profile.Diff
	gated, allowRepaired, allowOtherModel bool
	// oneFile says that both paths lead to it, and fellBack that only extremes could
	// be compared, though more was asked for.
	oneFile, fellBack bool
	runs              [2]Run // old and new, with nothing judged
}

var sides = [2]string{"old", "new"}

// Compare reads two profiles.
func Compare(ctx context.Context, before, after string, o DiffOptions) (*Diff, error) {
	d := &Diff{
		gated: o.Ratio != 0, allowRepaired: o.AllowRepaired, allowOtherModel: o.AllowOtherModel,
		oneFile: len(distinct([]string{before, after})) == 1,
	}
	o.Ratio = cmp.Or(o.Ratio, noticeableRatio)
	var open [2]*profile.Profile
	var err error
	for side, path := range []string{before, after} {
		if open[side], err = profile.Open(path); err != nil {
			return nil, err
		}
		defer open[side].Close()
		d.runs[side].File = filepath.Base(path)
	}
	if d.Diff, err = profile.Compare(ctx, open[0], open[1], o.DiffOptions); err != nil {
		return nil, err
	}
	d.fellBack = d.Extremes && !o.Extremes
	for side, ranges := range []*profile.Ranges{d.Old, d.New} {
		// Unless kinds are named, a gate misses those that were recorded, and with no
		// gate only inputs count, as in a report.
		kinds := d.Kinds
		if kinds == nil {
			kinds = slices.DeleteFunc(slices.Clone(profile.Kinds), func(k profile.Kind) bool {
				return k != profile.Input && (!d.gated || !d.Compares(k) || !ranges.Run.Recorded(k))
			})
		}
		r := &d.runs[side]
		r.Assessment = &profile.Assessment{Ranges: ranges, Shortfalls: ranges.AllShortfalls(kinds...)}
		r.Label = r.model()
	}
	return d, nil
}

// Render writes the diff in one of AnswerFormats.
func (d *Diff) Render(format string) ([]byte, error) { return renderAnswer(d, format) }

// Outcome returns the gate's verdict, and unless that is Pass, a line that says
// why. With no gate nothing fails, and only an incomplete profile is Unjudged.
func (d *Diff) Outcome() (profile.Verdict, string) { return d.outcome(plain) }

func (d *Diff) outcome(quote style) (profile.Verdict, string) {
	doubts := d.incomplete(quote)
	if d.gated {
		if failures := d.failures(quote); failures != nil {
			return profile.Fail, failures[0]
		}
		if d.mixesModels() && !d.allowOtherModel {
			doubts = append(doubts, d.models(quote)+"; if that is meant, give --allow-other-model")
		}
		doubts = append(doubts, d.uncompared(quote)...)
		if d.fellBack {
			doubts = append(doubts, "no column could be paired, since "+d.Unlike+"; to gate on each site's extremes alone, give --extremes")
		}
		if d.oneFile {
			doubts = append(doubts, "the old and the new profile are one file; name two")
		}
	}
	if doubts != nil {
		return profile.Unjudged, doubts[0]
	}
	return profile.Pass, ""
}

// mixesModels reports whether the weights differ by more than their types. Two
// quantizations are compared on purpose, and their files say what they are.
func (d *Diff) mixesModels() bool {
	return d.Models == profile.OtherModel || d.Models == profile.OtherAdapters
}

// models says how the weights of the profiles differ, or may. It is empty if they
// are the same.
func (d *Diff) models(quote style) string {
	before, after := d.Old.Run.Model, d.New.Run.Model
	switch d.Models {
	case profile.OtherModel:
		if before.Name == after.Name {
			return fmt.Sprintf("the profiles are of different models with the same name: fingerprints %s and %s",
				quote(short(before.Fingerprint)), quote(short(after.Fingerprint)))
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

func (d *Diff) wording(side int, quote style) wording { return wording{&d.runs[side], nil, quote} }

// first returns the first change in graph order that passes a test, or nil.
func (d *Diff) first(test func(*profile.Change) bool) *profile.Change {
	if i := slices.IndexFunc(d.Changes, test); i >= 0 {
		return d.Changes[i]
	}
	return nil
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

func (d *Diff) total(part func(*profile.Change) int64) (sum int64) {
	for _, c := range d.Changes {
		sum += part(c)
	}
	return sum
}

func seriesLabel(s profile.SiteKind, quote style) string {
	return fmt.Sprintf("the %s of %s", s.Kind, quote(s.Site.Name))
}

// failures are what fails a gate, causes first.
func (d *Diff) failures(quote style) []string {
	reasons := d.damage(quote, true)
	if c := d.first(func(c *profile.Change) bool { return c.Beyond > 0 }); c != nil {
		reasons = append(reasons, fmt.Sprintf("%s moved by %s, more than %sx", seriesLabel(c.SiteKind, quote), d.ratio(c.Ratio), exact(d.Ratio)))
	}
	return reasons
}

// damage lists each profile's faults, NaN and inf, or only those that fail a gate.
// An old fault that was repaired left true figures, and so does not.
func (d *Diff) damage(quote style, failing bool) (reasons []string) {
	for _, side := range []int{1, 0} {
		r := &d.runs[side]
		excused := func(f profile.Fault) bool { return failing && f.Repaired && (side == 0 || d.allowRepaired) }
		if faults := slices.DeleteFunc(slices.Clone(r.Run.Faults), excused); len(faults) > 0 {
			reasons = append(reasons, fmt.Sprintf("the engine of the %s profile went wrong at %s, first at %s, which was %s", sides[side],
				count(len(faults), "place"), quote(faults[0].Site), map[bool]string{true: "repaired", false: "not repaired"}[faults[0].Repaired]))
		}
		if i := slices.IndexFunc(r.Activations, func(a *profile.Activation) bool { return a.Nonfinite+a.Clamped > 0 }); i >= 0 {
			a := r.Activations[i]
			reasons = append(reasons, fmt.Sprintf("the %s profile has %s, from %s", sides[side],
				map[bool]string{true: "NaN or inf", false: "results clamped at 65504"}[a.Nonfinite > 0], seriesLabel(profile.SiteKind{Site: a.Sites[0], Kind: a.Kind}, quote)))
		}
		if broken := r.Run.NonfiniteWeights; len(broken) > 0 {
			reasons = append(reasons, fmt.Sprintf("the %s profile's model has NaN or inf in %s", sides[side], quote(broken[0].Name)))
		}
		if r.Run.Control.Fails() {
			reasons = append(reasons, fmt.Sprintf("the %s profile fails its control run", sides[side]))
		}
	}
	return reasons
}

func (d *Diff) incomplete(quote style) (reasons []string) {
	for side := range d.runs {
		for _, shortfall := range d.runs[side].Shortfalls {
			reasons = append(reasons, fmt.Sprintf("the %s profile is incomplete: %s", sides[side], quote(shortfall)))
		}
	}
	return reasons
}

// uncompared says which columns had nothing to be compared with.
func (d *Diff) uncompared(quote style) (reasons []string) {
	for side, only := range [2][]profile.SiteKind{d.OnlyOld, d.OnlyNew} {
		if len(only) > 0 {
			reasons = append(reasons, fmt.Sprintf("only the %s profile has %s", sides[side], listSeries(only, quote)))
		}
		if c := d.first(func(c *profile.Change) bool { return c.Unpaired[side] > 0 }); c != nil {
			reasons = append(reasons, fmt.Sprintf("only the %s profile has %s, from %s%s", sides[side],
				count(d.total(func(c *profile.Change) int64 { return c.Unpaired[side] }), "column"), seriesLabel(c.SiteKind, quote),
				nonzero(c.Site.Experts, ", as where a token went to another expert; --extremes compares those too")))
		}
	}
	if c := d.first(func(c *profile.Change) bool { return c.Mixed > 0 }); c != nil {
		reasons = append(reasons, fmt.Sprintf("%s are a bound in one profile and measured in the other, from %s",
			count(d.total(func(c *profile.Change) int64 { return c.Mixed }), "column"), seriesLabel(c.SiteKind, quote)))
	}
	if d.total(func(c *profile.Change) int64 { return c.Compared }) == 0 {
		reasons = append(reasons, "the profiles have no column in common")
	}
	for _, kind := range d.Kinds {
		if !d.Old.Run.Has(kind) && !d.New.Run.Has(kind) {
			reasons = append(reasons, fmt.Sprintf("--kinds names %s, and neither profile has such a column", kind))
		}
	}
	return reasons
}

// listSeries names the first of each kind, since one cause tends to touch every layer.
func listSeries(list []profile.SiteKind, quote style) string {
	var parts []string
	for _, kind := range profile.Kinds {
		of := slices.DeleteFunc(slices.Clone(list), func(s profile.SiteKind) bool { return s.Kind != kind })
		if len(of) > 0 {
			parts = append(parts, seriesLabel(of[0], quote)+nonzero(len(of)-1, " and "+count(len(of)-1, "more site")))
		}
	}
	return strings.Join(parts, "; ")
}
