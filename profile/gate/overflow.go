package gate

import (
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// A tensor is the extremes of one kind at one site.
type tensor struct {
	kind profile.Kind
	site *profile.Site
	// first is the same for all the sites that read one activation.
	first             *profile.Site
	smallest, largest *profile.Column
	// For a cache of a coarse type, cache is set, and saferCache has the flags for a safe one if there is one.
	cache      *cachedTensor
	saferCache []string
}

// An overflow is a tensor that is past an edge of one of a backend's rows.
type overflow struct {
	*tensor
	backend *Backend
	row     *Narrowing
	below   bool
	// loss is set if the row is a cache that is too coarse for the tensor.
	loss *CacheLoss
}

func (o overflow) isCommon() bool { return o.row.IsCommon() }

func (o overflow) column() *profile.Column {
	switch {
	case o.loss != nil:
		return o.cache.largest()
	case o.below:
		return o.smallest.At(o.site)
	}
	return o.largest.At(o.site)
}

// overflows asks the table about some tensors. As in a gate, the lower edge is f16's
// wherever a tensor is narrowed.
func (b *Backend) overflows(e *profile.Engine, tensors ...*tensor) (list []overflow) {
	for _, t := range tensors {
		tooSmall := t.site.HeldLow(t.kind) && t.smallest != nil && t.smallest.MaxAbs < profile.F16Min
		for _, row := range b.narrowingsOf(e, t.site, t.kind) {
			if float64(t.largest.MaxAbs) > row.Limit {
				list = append(list, overflow{tensor: t, backend: b, row: row})
			}
			if tooSmall {
				list = append(list, overflow{tensor: t, backend: b, row: row, below: true})
			}
			if row.isCache() && t.cache != nil && t.cache.loss() != nil {
				list = append(list, overflow{tensor: t, backend: b, row: row, loss: t.cache.loss()})
			}
		}
	}
	return list
}

// soundTensors lists what was measured truly, in graph order and then the weights. A bound is
// left out, since it is kept only far below every limit.
func soundTensors(r *profile.Ranges) (list []*tensor) {
	type key struct {
		site string
		kind profile.Kind
	}
	// A result that became inf has its true size only in the fault.
	faulted := map[key]*profile.Column{}
	for i := range r.Run.Faults {
		if f := &r.Run.Faults[i]; f.Cause == profile.CauseOverflow && !f.Repaired {
			faulted[key{f.Site, f.Kind}] = findingOf(f).Column
		}
	}
	for _, a := range slices.Concat(beforeNoise(r), r.Weights) {
		for _, s := range a.Sites {
			t := &tensor{kind: a.Kind, site: s, first: a.First, smallest: a.Smallest, largest: a.Largest}
			hit := faulted[key{s.Name, a.Kind}]
			if hit != nil && (t.largest == nil || hit.MaxAbs > t.largest.MaxAbs) {
				t.largest = hit
			}
			if t.largest != nil && !t.largest.Bound {
				list = append(list, t)
			}
		}
	}
	return list
}

// addCaches tells the tensors that are in a cache of a coarse type.
func addCaches(tensors []*tensor, caches []*cachedTensor) {
	type key struct {
		site *profile.Site
		kind profile.Kind
	}
	coarse := map[key]*cachedTensor{}
	for _, c := range caches {
		if findCacheType(c.Type).isCoarse() {
			coarse[key{c.First, c.Kind}] = c
		}
	}
	flags := cacheFlags(caches)
	for _, t := range tensors {
		t.cache = coarse[key{t.site, t.kind}]
		if t.cache != nil {
			t.saferCache = flags[t.kind]
		}
	}
}

// beforeNoise returns the activations up to the first fault in the graph that was not repaired.
func beforeNoise(r *profile.Ranges) []*profile.Activation {
	end := len(r.Activations)
	for i := range r.Run.Faults {
		if f := &r.Run.Faults[i]; !f.Repaired {
			end = min(end, noiseAfter(f, r.Activations))
		}
	}
	return r.Activations[:end]
}

// noiseAfter returns the index of the first activation that a fault spoils.
func noiseAfter(f *profile.Fault, all []*profile.Activation) int {
	attention := attentionSiteOf(f.Site)
	atSite := func(s *profile.Site) bool { return s.Name == f.Site || s.Name == attention }
	for i, a := range slices.Backward(all) {
		if slices.ContainsFunc(a.Sites, atSite) {
			return i + 1
		}
	}
	// The node is no site. It is before the first NaN that was read, and within its layer.
	inLayer := func(a *profile.Activation) bool {
		inOtherStack := f.Phase != profile.PhaseEncoder && strings.HasPrefix(a.First.Name, encoderStack)
		return f.Layer != profile.None && a.First.Layer == f.Layer && !inOtherStack
	}
	for i, a := range all {
		if a.Nonfinite > 0 || i > 0 && inLayer(all[i-1]) && !inLayer(a) {
			return i
		}
	}
	return len(all)
}

const encoderStack = "enc."

// attentionSiteOf returns the site that has Q, K and V for the site of KQ or KQV. For any other
// site it returns that site.
func attentionSiteOf(site string) string { return attentionRole.ReplaceAllString(site, "${1}attn${2}") }
