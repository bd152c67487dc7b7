package gate

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// A ModelVerdict says where a model breaks, why, and what to do. It is about llama.cpp as it
// is, so nothing of a policy changes it but the cache type.
type ModelVerdict struct {
	// Everywhere says that NaN or inf comes from the model itself, whatever computes it.
	Everywhere bool
	// Damaged says that the run itself went wrong, or that the model's file has NaN or inf.
	Damaged bool
	// Each backend is in one of these four, unless the model breaks Everywhere.
	Breaks, Fits, Unproved []*Backend
	BreaksOnSome           []PartialBreak
	// A backend is Unproved by a shortfall in one of the kinds that it narrows, or by a doubt that
	// a fault raises. Kinds and Doubts are those of all the backends.
	Kinds    []profile.Kind
	Doubts   []string
	Causes   []ModelCause
	Remedies []Remedy
}

// A PartialBreak is a backend that breaks only on some hardware, or only in old builds.
type PartialBreak struct {
	*Backend
	Rows []*Narrowing
}

// A ModelCause is all the tensors of one kind that are past one edge of what a backend holds.
type ModelCause struct {
	Kind  profile.Kind
	Below bool
	// Loss is set if they are in range, and their cache is too coarse. It is that of Worst.
	Loss *CacheLoss
	// First is the first in the graph that breaks on all of a backend's hardware, or else the
	// first. Its row is Narrowing. Worst is the furthest out.
	First, Worst *profile.Column
	Narrowing    *Narrowing
	// Sites has one for each tensor, though several matmuls may read it.
	Sites    []*profile.Site
	Backends []*Backend
}

// Broken reports whether the model breaks anywhere.
func (v *ModelVerdict) Broken() bool { return v.Damaged || len(v.Causes) > 0 }

// VerdictOn returns the verdict on the model of a profile.
func VerdictOn(a *Assessment) *ModelVerdict {
	r := a.Ranges
	v := &ModelVerdict{Everywhere: breaksEverywhere(&r.Run)}
	v.Damaged = v.Everywhere || len(r.Run.Faults) > 0 || hasDamage(r) || ControlFails(r.Run.Control)
	tensors := soundTensors(r)
	addCaches(tensors, a.caches)
	var all []overflow
	for i := range Backends {
		b := &Backends[i]
		own := b.overflows(&r.Run.Engine, tensors...)
		all = append(all, own...)
		if !v.Everywhere {
			v.place(r, b, own)
		}
	}
	v.Causes = causesOf(all, tensors)
	// No other change is worth making to a file that must be made again.
	if len(r.Run.NonfiniteWeights) == 0 {
		v.Remedies = v.worthReading(remediesFor(r, tensors, all))
	}
	return v
}

func breaksEverywhere(run *profile.Run) bool {
	isModels := func(f profile.Fault) bool {
		return f.Cause == profile.CauseWeights || f.Cause == profile.CauseArithmetic
	}
	return len(run.NonfiniteWeights) > 0 || slices.ContainsFunc(run.Faults, isModels)
}

func hasDamage(r *profile.Ranges) bool {
	return slices.ContainsFunc(r.Activations, func(a *profile.Activation) bool { return a.Nonfinite+a.Clamped > 0 })
}

// place puts a backend in the list that it belongs to.
func (v *ModelVerdict) place(r *profile.Ranges, b *Backend, own []overflow) {
	policy := Policy{Backend: b.Flags[0]}
	kinds := policy.gatedIn(&r.Run)
	for _, kind := range kinds {
		v.Kinds = appendNew(v.Kinds, kind)
	}
	doubt := b.doubt(r, len(own) > 0)
	if doubt != "" {
		v.Doubts = appendNew(v.Doubts, doubt)
	}
	switch {
	case slices.ContainsFunc(own, overflow.isCommon):
		v.Breaks = append(v.Breaks, b)
	case len(own) > 0:
		v.BreaksOnSome = append(v.BreaksOnSome, PartialBreak{b, widestRows(own)})
	case doubt != "" || len(r.AllShortfalls(kinds...)) > 0:
		v.Unproved = append(v.Unproved, b)
	default:
		v.Fits = append(v.Fits, b)
	}
}

// widestRows returns the rows of some overflows, less those whose hardware and builds another has too.
func widestRows(all []overflow) (rows []*Narrowing) {
	covers := func(a, b *Narrowing) bool { return (a.Only == "" || a.Only == b.Only) && (!a.IsOld() || b.IsOld()) }
	for _, o := range all {
		if !slices.ContainsFunc(rows, func(n *Narrowing) bool { return covers(n, o.row) }) {
			rows = slices.DeleteFunc(rows, func(n *Narrowing) bool { return covers(o.row, n) })
			rows = append(rows, o.row)
		}
	}
	return rows
}

// doubt says why a fault keeps a profile from showing all that would break on the backend, or is
// empty. Explained says that something is predicted there, which accounts for a fault.
func (b *Backend) doubt(r *profile.Ranges, explained bool) string {
	ranHere := func(f profile.Fault) bool { return b.runs(f.Device) }
	switch {
	case r.Run.HasUnrepairedFault(), hasDamage(r) && len(r.Run.Faults) == 0:
		return "what came after the fault is noise"
	case !explained && slices.ContainsFunc(r.Run.Faults, ranHere):
		return "no known limit accounts for the fault"
	case ControlFails(r.Run.Control) && len(r.Run.Faults)+len(r.Run.Flushed) == 0:
		return "the run without the hook went wrong"
	}
	return ""
}

// worthReading drops a remedy that is only for rare hardware, if one for a common path cures that too.
func (v *ModelVerdict) worthReading(remedies []Remedy) []Remedy {
	isCommon := func(b *Backend) bool { return slices.Contains(v.Breaks, b) }
	cured := map[*Backend]bool{}
	for _, r := range remedies {
		if r.How != ByFix && r.How != ByPrescale && !r.Partial && slices.ContainsFunc(r.Backends, isCommon) {
			for _, b := range r.Backends {
				cured[b] = true
			}
		}
	}
	matters := func(b *Backend) bool { return isCommon(b) || !cured[b] }
	return slices.DeleteFunc(remedies, func(r Remedy) bool { return !slices.ContainsFunc(r.Backends, matters) })
}

// runs reports whether one of the engine's devices, such as Vulkan0, can be the backend's.
func (b *Backend) runs(device string) bool {
	return slices.ContainsFunc(b.devices, func(prefix string) bool { return strings.HasPrefix(device, prefix) })
}

// causesOf groups overflows by kind and edge, in the order of the tensors.
func causesOf(all []overflow, tensors []*tensor) (causes []ModelCause) {
	of := map[*tensor][]overflow{}
	for _, o := range all {
		of[o.tensor] = append(of[o.tensor], o)
	}
	type key struct {
		first *profile.Site
		kind  profile.Kind
		below bool
		lossy bool
	}
	counted := map[key]bool{}
	for _, t := range tensors {
		for _, o := range of[t] {
			// A running sum is at least its result, so it is no other cause if that breaks.
			if t.kind == profile.RunningSum && counted[key{t.first, profile.Output, false, false}] {
				continue
			}
			lossy := o.loss != nil
			i := slices.IndexFunc(causes, func(c ModelCause) bool {
				return c.Kind == t.kind && c.Below == o.below && (c.Loss != nil) == lossy
			})
			if i < 0 {
				i = len(causes)
				causes = append(causes, ModelCause{Kind: t.kind, Below: o.below})
			}
			at := key{t.first, t.kind, o.below, lossy}
			causes[i].add(o, !counted[at])
			counted[at] = true
		}
	}
	// What is too large makes garbage, and what is too small only loses digits.
	slices.SortStableFunc(causes, func(a, b ModelCause) int { return cmp.Compare(a.rank(), b.rank()) })
	return causes
}

func (c *ModelCause) add(o overflow, isNew bool) {
	column := o.column()
	if isNew {
		c.Sites = append(c.Sites, o.site)
	}
	if c.First == nil || o.row.IsCommon() && !c.Narrowing.IsCommon() {
		c.First = column
		c.Narrowing = o.row
	}
	if c.isWorsenedBy(o) {
		c.Worst = column
		c.Loss = o.loss
	}
	c.Backends = appendNew(c.Backends, o.backend)
}

func (c *ModelCause) isWorsenedBy(o overflow) bool {
	switch {
	case c.Worst == nil:
		return true
	case o.loss != nil:
		return o.loss.Error > c.Loss.Error
	case c.Below:
		return o.column().MaxAbs < c.Worst.MaxAbs
	}
	return o.column().MaxAbs > c.Worst.MaxAbs
}

func (c *ModelCause) rank() int {
	switch {
	case c.Below:
		return 2
	case !c.Narrowing.IsCommon():
		return 1
	}
	return 0
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
