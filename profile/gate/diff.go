package gate

import (
	"cmp"
	"context"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// noticeableRatio is what a diff with no gate calls a real move. Backends round
// matmuls differently, which alone moves maxima by a few hundredths.
const noticeableRatio = 1.1

// The sides of a diff.
const (
	Old = iota
	New
)

// DiffOptions say what a diff compares, and whether it gates.
type DiffOptions struct {
	// Ratio is the gate's, or 0 for none.
	profile.DiffOptions
	AllowRepaired bool
	// AllowOtherModel lets the gate pass two models, or two sets of adapters.
	AllowOtherModel bool
	// OneFile says that both profiles are the same file.
	OneFile bool
}

// A Diff is what moved between two profiles, held to a ratio.
type Diff struct {
	*profile.Diff
	Gated   bool
	options DiffOptions
}

// A Cause is a way in which a diff fails, or cannot pass.
type Cause int

// The causes, with the fields of a [Reason] that each sets.
const (
	NoCause          Cause = iota
	Moved                  // Change
	EngineFault            // Side, Count, Fault
	NonfiniteColumns       // Side, Series
	ClampedColumns         // Side, Series
	NonfiniteWeight        // Side, Text
	ControlFailed          // Side
	Incomplete             // Side, Text
	OtherModel             // none
	UnpairedSites          // Side, Series
	UnpairedColumns        // Side, Count, Change
	BoundAndMeasured       // Count, Change
	NothingInCommon        // none
	AbsentKind             // Text
	OnlyExtremes           // none
	SameFile               // none
)

// A Reason is a cause with its evidence. Change and Fault are the first of Count.
type Reason struct {
	Cause  Cause
	Side   int
	Count  int64
	Text   string
	Series []profile.SiteKind
	Change *profile.Change
	Fault  profile.Fault
}

// Compare reads two profiles.
func Compare(ctx context.Context, before, after *profile.Profile, o DiffOptions) (*Diff, error) {
	compared := o.DiffOptions
	compared.Ratio = cmp.Or(o.Ratio, noticeableRatio)
	diff, err := profile.Compare(ctx, before, after, compared)
	if err != nil {
		return nil, err
	}
	return &Diff{Diff: diff, Gated: o.Ratio != 0, options: o}, nil
}

// Side returns the ranges of the Old or the New profile.
func (d *Diff) Side(side int) *profile.Ranges { return [...]*profile.Ranges{d.Old, d.New}[side] }

// Verdict returns the gate's verdict, and unless that is Pass, the first reason for it.
// With no gate nothing fails, and only an incomplete profile is Unjudged.
func (d *Diff) Verdict() (profile.Verdict, Reason) {
	doubts := d.Incomplete()
	if d.Gated {
		if damage := d.Damage(true); damage != nil {
			return profile.Fail, damage[0]
		}
		if c := d.First(func(c *profile.Change) bool { return c.Beyond > 0 }); c != nil {
			return profile.Fail, Reason{Cause: Moved, Change: c}
		}
		doubts = append(doubts, d.unproven()...)
	}
	if doubts != nil {
		return profile.Unjudged, doubts[0]
	}
	return profile.Pass, Reason{}
}

// unproven says why a gate that nothing fails would still prove too little.
func (d *Diff) unproven() (reasons []Reason) {
	// Two quantizations are compared on purpose, and their files say what they are.
	mixed := d.Models == profile.OtherModel || d.Models == profile.OtherAdapters
	if mixed && !d.options.AllowOtherModel {
		reasons = append(reasons, Reason{Cause: OtherModel})
	}
	reasons = append(reasons, d.Uncompared()...)
	if d.Extremes && !d.options.Extremes {
		reasons = append(reasons, Reason{Cause: OnlyExtremes})
	}
	if d.options.OneFile {
		reasons = append(reasons, Reason{Cause: SameFile})
	}
	return reasons
}

// Damage lists each profile's faults, NaN and inf, or only those that fail a gate.
// An old fault that was repaired left true figures, and so does not.
func (d *Diff) Damage(failing bool) (reasons []Reason) {
	for _, side := range []int{New, Old} {
		r := d.Side(side)
		excused := func(f profile.Fault) bool {
			return failing && f.Repaired && (side == Old || d.options.AllowRepaired)
		}
		faults := slices.DeleteFunc(slices.Clone(r.Run.Faults), excused)
		if len(faults) > 0 {
			count := int64(len(faults))
			reasons = append(reasons, Reason{Cause: EngineFault, Side: side, Count: count, Fault: faults[0]})
		}
		for _, a := range r.Activations {
			if a.Nonfinite+a.Clamped == 0 {
				continue
			}
			series := []profile.SiteKind{{Site: a.Sites[0], Kind: a.Kind}}
			reason := Reason{Cause: NonfiniteColumns, Side: side, Series: series}
			if a.Nonfinite == 0 {
				reason.Cause = ClampedColumns
			}
			reasons = append(reasons, reason)
			break
		}
		if broken := r.Run.NonfiniteWeights; len(broken) > 0 {
			reasons = append(reasons, Reason{Cause: NonfiniteWeight, Side: side, Text: broken[0].Name})
		}
		if ControlFails(r.Run.Control) {
			reasons = append(reasons, Reason{Cause: ControlFailed, Side: side})
		}
	}
	return reasons
}

// Shortfalls says why one side cannot vouch for what is compared. Unless kinds are
// named, a gate covers those that were recorded, and with no gate only inputs count.
func (d *Diff) Shortfalls(side int) []string {
	r := d.Side(side)
	if d.Kinds != nil {
		return r.AllShortfalls(d.Kinds...)
	}
	var kinds []profile.Kind
	for _, kind := range profile.Kinds {
		if kind == profile.Input || d.Gated && d.Compares(kind) && r.Run.Recorded(kind) {
			kinds = append(kinds, kind)
		}
	}
	return r.AllShortfalls(kinds...)
}

// Incomplete lists the shortfalls of both sides.
func (d *Diff) Incomplete() (reasons []Reason) {
	for _, side := range []int{Old, New} {
		for _, shortfall := range d.Shortfalls(side) {
			reasons = append(reasons, Reason{Cause: Incomplete, Side: side, Text: shortfall})
		}
	}
	return reasons
}

// Uncompared says which columns had nothing to be compared with.
func (d *Diff) Uncompared() (reasons []Reason) {
	addCount := func(cause Cause, side int, part func(*profile.Change) int64) {
		if c := d.First(func(c *profile.Change) bool { return part(c) > 0 }); c != nil {
			reasons = append(reasons, Reason{Cause: cause, Side: side, Count: d.Total(part), Change: c})
		}
	}
	for side, only := range [...][]profile.SiteKind{d.OnlyOld, d.OnlyNew} {
		if len(only) > 0 {
			reasons = append(reasons, Reason{Cause: UnpairedSites, Side: side, Series: only})
		}
		addCount(UnpairedColumns, side, func(c *profile.Change) int64 { return c.Unpaired[side] })
	}
	addCount(BoundAndMeasured, New, func(c *profile.Change) int64 { return c.Mixed })
	if d.Total(func(c *profile.Change) int64 { return c.Compared }) == 0 {
		reasons = append(reasons, Reason{Cause: NothingInCommon})
	}
	for _, kind := range d.Kinds {
		if !d.Old.Run.Has(kind) && !d.New.Run.Has(kind) {
			reasons = append(reasons, Reason{Cause: AbsentKind, Text: string(kind)})
		}
	}
	return reasons
}

// First returns the first change in graph order that passes a test, or nil.
func (d *Diff) First(test func(*profile.Change) bool) *profile.Change {
	if i := slices.IndexFunc(d.Changes, test); i >= 0 {
		return d.Changes[i]
	}
	return nil
}

// Total adds up one count of every change.
func (d *Diff) Total(part func(*profile.Change) int64) (sum int64) {
	for _, c := range d.Changes {
		sum += part(c)
	}
	return sum
}
