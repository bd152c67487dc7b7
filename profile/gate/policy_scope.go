package gate

import (
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// AllBackends stands for every backend, as a Policy's Backend.
const AllBackends = "all"

// FindBackends is FindBackend for a name that may be AllBackends.
func FindBackends(name string) ([]Backend, error) {
	if strings.EqualFold(name, AllBackends) {
		return Backends, nil
	}
	b, err := FindBackend(name)
	if err != nil {
		return nil, err
	}
	return []Backend{b}, nil
}

// DefaultPolicy is the gate of a check that states none. It holds every input to
// plain f16, and whatever any backend narrows to its limit.
func DefaultPolicy() Policy {
	return Policy{Kinds: []profile.Kind{profile.Input}, Backend: AllBackends}
}

// isSum reports whether a kernel adds up a kind from its inputs, so that a prescale
// scales it along with them. A prescale reaches no other kind.
func isSum(kind profile.Kind) bool { return kind == profile.BlockSum || kind.LimitedAs(profile.Output) }

// names reports whether the policy asks for a kind at every site.
func (p *Policy) names(kind profile.Kind) bool {
	namesCache := p.CacheType != "" && slices.Contains(cachedKinds, kind)
	return namesCache || slices.Contains(p.Kinds, kind) || slices.Contains(p.Kinds, AllKinds)
}

// isAllBF16 reports whether the policy is about a runtime that keeps everything in bf16.
func (p *Policy) isAllBF16() bool { return p.DType == "bf16" && p.Backend == "" }

// backendsFor lists the backends whose narrowing of a kind the policy holds. With
// neither kinds nor a backend it is about a prescale, and so about the sums of all.
func (p *Policy) backendsFor(kind profile.Kind) []Backend {
	if p.Backend == "" && p.Kinds == nil && !p.isAllBF16() && isSum(kind) {
		return Backends
	}
	if p.Backend == "" {
		return nil
	}
	backends, _ := FindBackends(p.Backend) // Validate has tried the name
	return backends
}

// narrowestOf returns the narrowing of a site's tensor with the lowest limit in any
// of some backends, or nil.
func narrowestOf(backends []Backend, e *profile.Engine, s *profile.Site, kind profile.Kind) (found *Narrowing) {
	for _, b := range backends {
		if n := b.narrowest(e, s, kind); n != nil && (found == nil || n.Limit < found.Limit) {
			found = n
		}
	}
	return found
}

// gatedKinds lists the kinds that the policy can hold at some site.
func (p *Policy) gatedKinds() []profile.Kind {
	return slices.DeleteFunc(slices.Clone(profile.Kinds), func(k profile.Kind) bool {
		hasRow := func(b Backend) bool {
			return slices.ContainsFunc(b.Narrowings, func(n Narrowing) bool { return k.LimitedAs(n.Kind) })
		}
		return k != profile.Input && !p.names(k) && !slices.ContainsFunc(p.backendsFor(k), hasRow)
	})
}

// gatedIn leaves out of gatedKinds what is narrowed at none of a run's matmuls. A run
// that did not record attention has no site to ask about.
func (p *Policy) gatedIn(run *profile.Run) []profile.Kind {
	return slices.DeleteFunc(p.gatedKinds(), func(k profile.Kind) bool {
		if !run.KnowsKind(k) {
			return true
		}
		ofMatmul := isSum(k) || k == profile.Weight
		return ofMatmul && !p.names(k) && !narrowsInRun(p.backendsFor(k), run, k)
	})
}

// narrowsInRun reports whether some backends narrow a kind at any of a run's matmuls.
func narrowsInRun(backends []Backend, run *profile.Run, kind profile.Kind) bool {
	return slices.ContainsFunc(run.Sites, func(s profile.Site) bool {
		return s.Columns[profile.Input] > 0 && narrowestOf(backends, &run.Engine, &s, kind) != nil
	})
}
