package profile

import (
	"context"
	"math"
	"slices"
)

// A Diff is what moved between two profiles.
type Diff struct {
	Old, New *Ranges
	DiffOptions
	// Unlike says why the columns are not those of the same tokens. It is empty if
	// they are.
	Unlike string
	// Models says whether they are of the same weights.
	Models ModelMatch
	// Changes has every activation that both have, moved or not, in the new
	// profile's graph order.
	Changes []*Change
	// OnlyOld and OnlyNew are what the other profile lacks.
	OnlyOld, OnlyNew []SiteKind
}

// DiffOptions say what is compared.
type DiffOptions struct {
	Kinds []Kind // every kind, if it is empty
	// Extremes compares only each site's smallest and largest column. [Compare]
	// sets it when the tokens differ.
	Extremes bool
	// Ratio is how far a column may move before it counts in Change.Beyond.
	Ratio float64
}

// A SiteKind is the columns of one kind at one site.
type SiteKind struct {
	Site *Site
	Kind Kind
}

// A Change is how the columns of one kind at a site moved.
type Change struct {
	SiteKind // of the new profile; the sites that read the same columns are not listed
	// Ratio is the largest factor, at least 1, between two columns that were
	// compared. It is infinite if only one of them is zero.
	Ratio float64
	// Old and New are those two. They are nil if nothing differs.
	Old, New *Column
	// Compared counts pairs of finite columns. Differing counts those whose max_abs
	// is not the same, and Beyond those past DiffOptions.Ratio.
	Compared, Differing, Beyond int64
	// Unpaired counts the columns of each profile, old and new, that the other
	// has no column for, as where a token went to another expert.
	Unpaired [2]int64
	// Mixed counts the pairs of a bound and a measured value.
	Mixed int64
	// Nonfinite counts the columns of each profile that have NaN or inf.
	Nonfinite [2]int64
}

// Compare finds what moved from one profile to another.
func Compare(ctx context.Context, before, after *Profile, o DiffOptions) (*Diff, error) {
	d := &Diff{DiffOptions: o, Unlike: unlike(&before.Run, &after.Run), Models: matchModels(&before.Run, &after.Run)}
	d.Extremes = d.Extremes || d.Unlike != ""
	var err error
	if d.Old, err = before.Measure(ctx); err != nil {
		return nil, err
	}
	if d.New, err = after.Measure(ctx); err != nil {
		return nil, err
	}
	d.match()
	if d.Extremes {
		return d, nil
	}
	return d, d.pairColumns(ctx, before, after)
}

// unlike says why two runs did not read the same tokens in the same contexts.
func unlike(a, b *Run) string {
	uncut := func(r *Run) bool { return len(r.Shards) == 0 && r.ChunksPlanned == len(r.Prompts) }
	switch {
	case len(a.Prompts) == 0 || len(b.Prompts) == 0:
		return "a profile does not say what its prompts were"
	case !samePrompts(a, b):
		return "the prompts differ"
	case !sameChats(a, b):
		return otherChats
	case !slices.EqualFunc(a.Prompts, b.Prompts, func(x, y Prompt) bool { return x.Tokens == y.Tokens }):
		return "the prompts were tokenized differently"
	case (a.Settings.Context != b.Settings.Context || a.CutAt() != b.CutAt()) && (!uncut(a) || !uncut(b)):
		return "the prompts were cut into different chunks"
	}
	return ""
}

func samePrompts(a, b *Run) bool {
	sameTexts := slices.EqualFunc(a.Prompts, b.Prompts, func(x, y Prompt) bool { return x.SHA256 == y.SHA256 })
	return sameTexts && sameImages(a, b) && slices.Equal(a.Slices, b.Slices)
}

const otherChats = "the chats were rendered differently: by another template or tokenizer, with other variables, " +
	"or on another date, which SOURCE_DATE_EPOCH can fix"

// sameChats gives a profile with no hash of its tokens the benefit of the doubt.
func sameChats(a, b *Run) bool {
	return slices.EqualFunc(a.Prompts, b.Prompts, func(x, y Prompt) bool {
		return x.TokensSHA256 == y.TokensSHA256 || x.TokensSHA256 == "" || y.TokensSHA256 == ""
	})
}

// Compares reports whether the diff covers a kind. Weights have no columns.
func (o DiffOptions) Compares(kind Kind) bool {
	return kind != Weight && (len(o.Kinds) == 0 || slices.Contains(o.Kinds, kind))
}

// excused reports whether a run lacks a series of the other's only for coming from
// an earlier release, which had fewer kinds and measured fewer norms and operations.
// What was asked for by name is never excused.
func (d *Diff) excused(s SiteKind, lacking, other *Run) bool {
	if slices.Contains(d.Kinds, s.Kind) {
		return false
	}
	earlier := lacking.Format == 1 && other.Format > 1 && lacking.Recorded(s.Kind)
	otherOp := (s.Kind == Input || s.Kind == Output) && !s.Site.IsMatmul()
	return !lacking.KnowsKind(s.Kind) || earlier && (s.Kind == NormInput || otherOp)
}

// A seriesName is a SiteKind that means the same in any profile.
type seriesName struct {
	site string
	kind Kind
}

func (s SiteKind) name() seriesName { return seriesName{s.Site.Name, s.Kind} }

// compared lists the series that the diff covers in graph order, and gives each
// one's activation.
func (o DiffOptions) compared(r *Ranges) (list []SiteKind, activations map[seriesName]*Activation) {
	activations = map[seriesName]*Activation{}
	for _, a := range r.Activations {
		for _, site := range a.Sites {
			if o.Compares(a.Kind) {
				s := SiteKind{site, a.Kind}
				list = append(list, s)
				activations[s.name()] = a
			}
		}
	}
	return list, activations
}

// match pairs the sites by name.
func (d *Diff) match() {
	oldList, before := d.compared(d.Old)
	newList, after := d.compared(d.New)
	d.OnlyOld = slices.DeleteFunc(oldList, func(s SiteKind) bool {
		return after[s.name()] != nil || d.excused(s, &d.New.Run, &d.Old.Run)
	})
	seen := map[[2]*Activation]bool{}
	for _, s := range newList {
		a := before[s.name()]
		b := after[s.name()]
		if a == nil && !d.excused(s, &d.Old.Run, &d.New.Run) {
			d.OnlyNew = append(d.OnlyNew, s)
		}
		if a == nil || seen[[2]*Activation{a, b}] {
			continue
		}
		seen[[2]*Activation{a, b}] = true
		c := &Change{SiteKind: s, Ratio: 1, Nonfinite: [2]int64{a.Nonfinite, b.Nonfinite}}
		if d.Extremes {
			c.compareExtremes(a.Largest, b.Largest, d.Ratio)
			if b.heldLow() {
				c.compareExtremes(a.Smallest, b.Smallest, d.Ratio)
			}
		}
		d.Changes = append(d.Changes, c)
	}
}

// compareExtremes takes nil for a site that has only zeros.
func (c *Change) compareExtremes(a, b *Column, limit float64) {
	zeros := &Column{Site: c.Site, Position: None, Expert: None, Head: None}
	if a == nil {
		a = zeros
	}
	if b == nil {
		b = zeros
	}
	if a.Bound != b.Bound {
		c.Mixed++
	} else if c.count(a.MaxAbs, b.MaxAbs, limit) {
		c.Old, c.New = a, b
	}
}

// count counts a pair of magnitudes, and reports whether it is the worst so far.
func (c *Change) count(a, b float32, limit float64) bool {
	c.Compared++
	if a == b {
		return false
	}
	ratio := float64(max(a, b)) / math.Abs(float64(min(a, b)))
	c.Differing++
	if ratio > limit {
		c.Beyond++
	}
	worst := ratio > c.Ratio
	c.Ratio = max(c.Ratio, ratio)
	return worst
}
