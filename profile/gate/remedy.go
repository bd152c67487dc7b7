package gate

import (
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// How is a sort of remedy, as JSON spells it.
type How string

// The sorts, in the order that they are offered.
const (
	ByFix      How = "fix"
	ByFlag     How = "flag"
	ByEnv      How = "env"
	ByQuantize How = "quantize"
	ByPatch    How = "patch"
	ByPrescale How = "prescale"
)

// A Remedy is a change after which the table has no row that its Sites break on its Backends.
// The exception is ByFix, which only the command itself can prove.
type Remedy struct {
	How      How
	Backends []*Backend
	Sites    []*profile.Site
	// Partial says that other sites still break on those backends.
	Partial bool

	Settings   []string // for ByFlag and ByEnv, as they are typed
	WeightType string   // for ByQuantize
	// Calls are for ByPatch: C statements about a node named cur.
	Calls    []string
	Prescale profile.Window // for ByPrescale
}

// A brokenSite is a site that breaks on a backend.
type brokenSite struct {
	backend   *Backend
	site      *profile.Site
	tensors   []*tensor // all of the site's, since a change can break one that fitted
	overflows []overflow
}

// remediesFor returns what cures some overflows, in the order of How.
func remediesFor(r *profile.Ranges, tensors []*tensor, all []overflow) []Remedy {
	if len(all) == 0 {
		return nil
	}
	broken := brokenSites(tensors, all)
	run := &r.Run
	canSplit := splitsBatches(run)
	return slices.Concat(
		fixRemedy(run, broken),
		settingRemedies(ByFlag, broken, func(o overflow) []string { return flagsAgainst(o, canSplit) }),
		settingRemedies(ByEnv, broken, func(o overflow) []string { return envAgainst(run, o) }),
		quantizeRemedy(run, broken),
		patchRemedies(run, broken),
		prescaleRemedy(r, broken))
}

// brokenSites groups overflows, which are by backend and then in the order of the tensors.
func brokenSites(tensors []*tensor, all []overflow) (list []*brokenSite) {
	ofSite := map[*profile.Site][]*tensor{}
	for _, t := range tensors {
		ofSite[t.site] = append(ofSite[t.site], t)
	}
	type key struct {
		backend *Backend
		site    *profile.Site
	}
	known := map[key]*brokenSite{}
	for _, o := range all {
		at := key{o.backend, o.site}
		if known[at] == nil {
			known[at] = &brokenSite{backend: o.backend, site: o.site, tensors: ofSite[o.site]}
			list = append(list, known[at])
		}
		known[at].overflows = append(known[at].overflows, o)
	}
	return list
}

// offer completes a remedy with what it cures, and returns it unless that is nothing. If it cures
// all that breaks on some backends, it is for those alone. Rare hardware does not decide that.
func offer(remedy Remedy, broken []*brokenSite, cures func(*brokenSite) bool) []Remedy {
	var cured, deciding []*brokenSite
	left := map[*Backend][]*profile.Site{}
	for _, s := range broken {
		if !cures(s) {
			left[s.backend] = append(left[s.backend], s.site)
			continue
		}
		cured = append(cured, s)
		if slices.ContainsFunc(s.overflows, overflow.isCommon) {
			deciding = append(deciding, s)
		}
	}
	if deciding == nil {
		deciding = cured
	}
	isWhole := func(s *brokenSite) bool { return left[s.backend] == nil }
	remedy.Partial = !slices.ContainsFunc(deciding, isWhole)
	chosen := deciding
	if !remedy.Partial {
		chosen = slices.DeleteFunc(slices.Clone(cured), func(s *brokenSite) bool { return !isWhole(s) })
	}
	listed := map[*profile.Site]bool{}
	for _, s := range chosen {
		if !listed[s.site] {
			listed[s.site] = true
			remedy.Sites = append(remedy.Sites, s.site)
		}
	}
	for _, s := range chosen {
		if !slices.ContainsFunc(left[s.backend], func(site *profile.Site) bool { return listed[site] }) {
			remedy.Backends = appendNew(remedy.Backends, s.backend)
		}
	}
	if remedy.Backends == nil {
		return nil
	}
	return []Remedy{remedy}
}

// fitsAs asks the table again, about a site that change has altered.
func (s *brokenSite) fitsAs(e *profile.Engine, change func(*profile.Site)) bool {
	changed := *s.site
	change(&changed)
	for _, t := range s.tensors {
		again := *t
		again.site = &changed
		if s.backend.overflows(e, &again) != nil {
			return false
		}
	}
	return true
}

// every reports whether all of a site's overflows pass a test.
func (s *brokenSite) every(test func(overflow) bool) bool {
	return !slices.ContainsFunc(s.overflows, func(o overflow) bool { return !test(o) })
}

// best returns the first of some offers that cures the most. An offer is empty or one remedy.
func best(offers ...[]Remedy) (chosen []Remedy) {
	for _, o := range offers {
		switch {
		case o == nil:
		case chosen == nil, chosen[0].Partial && !o[0].Partial:
			chosen = o
		case chosen[0].Partial == o[0].Partial && len(o[0].Backends) > len(chosen[0].Backends):
			chosen = o
		}
	}
	return chosen
}
