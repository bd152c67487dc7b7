//go:build cgo

package hook

import (
	"maps"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// A checkpoint is what a Recorder had before a graph that may have to run again.
type checkpoint struct {
	faults       []profile.Fault
	tokens, gaps int // how many
	flushed      map[string]int64
	peaks        map[peakKey]excerpt
	sites        map[int]profile.Site // those that the graph has changed, by index
	isFrozen     bool                 // the graph is
}

// holdIfTentative sets a checkpoint before a graph that may have to run again, and holds back its rows until it ends.
func (r *Recorder) holdIfTentative(g *Graph) {
	if g.batch.Sequences == nil && !g.Nodes[0].IsFrozen() {
		return
	}
	r.out.holds = true
	r.before = &checkpoint{
		faults: slices.Clone(r.guard.faults), tokens: len(r.guard.tokens), gaps: len(r.coverage.Gaps),
		flushed: maps.Clone(r.guard.flushed), peaks: maps.Clone(r.out.peaks), sites: map[int]profile.Site{},
		isFrozen: g.Nodes[0].IsFrozen(),
	}
}

// changeSite returns a site whose extremes and growth may be changed.
func (r *Recorder) changeSite(site siteRef) *profile.Site {
	s := &r.coverage.Sites[site.index]
	if r.before == nil {
		return s
	}
	if _, saved := r.before.sites[site.index]; !saved {
		r.before.sites[site.index] = *s
		s.Extremes = slices.Clone(s.Extremes)
		s.Growth = slices.Clone(s.Growth)
	}
	return s
}

// Undo forgets a graph that has ended with [ErrRunAgain]. Its chunks must then start again from
// an empty cache, and skip the tokens that earlier graphs have recorded.
func (r *Recorder) Undo() {
	_ = r.out.wait() // its error stays
	r.out.rows.reset()
	r.out.holds = false
	r.guard.planned = nil
	clear(r.kv)
	clear(r.guard.caches)
	c := r.before
	if c == nil {
		return
	}
	r.before = nil
	r.out.peaks = c.peaks
	r.guard.faults = c.faults
	r.guard.tokens = r.guard.tokens[:c.tokens]
	r.guard.flushed = c.flushed
	r.coverage.Gaps = r.coverage.Gaps[:c.gaps]
	for index, site := range c.sites {
		r.coverage.Sites[index] = site
	}
}
