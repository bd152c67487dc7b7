package hook

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// Coverage is the part of a run's facts that the hook finds out.
type Coverage struct {
	Sites     []profile.Site
	Gaps      []profile.Gap
	Excerpts  []profile.Excerpt
	Reduction profile.Reduction
}

// Apply puts the coverage into a run's facts.
func (c Coverage) Apply(run *profile.Run) {
	run.Sites, run.Gaps, run.Excerpts, run.Reduction = c.Sites, c.Gaps, c.Excerpts, c.Reduction
}

// A ledger keeps the coverage of a run up to date.
type ledger struct {
	Coverage
	index map[string]int // into Sites
	peaks map[string]peak
}

// A peak is the largest column of a role so far.
type peak struct {
	value                   float32
	prompt, position, token int32
}

func newLedger() ledger { return ledger{index: map[string]int{}, peaks: map[string]peak{}} }

// size grows whenever there is something new that must not be lost to a crash.
func (l *ledger) size() int { return len(l.Sites) + len(l.Gaps) }

// site returns the index of a site, and whether it has just been added.
func (l *ledger) site(s *Site, op string) (index int, added bool) {
	index, known := l.index[s.Name]
	if !known {
		index = len(l.Sites)
		l.index[s.Name] = index
		l.Sites = append(l.Sites, profile.Site{Name: s.Name, Role: s.Role, Layer: s.Layer, Op: op})
	}
	return index, !known
}

// product returns the index of a product's site. First is the first product of
// the graph that reads its activation.
func (l *ledger) product(n, first *Node) int {
	index, added := l.site(n.Site, n.Op())
	if !added {
		return index
	}
	s, weight := &l.Sites[index], n.Src[0]
	s.Precision, s.Products = n.precision(), map[string]int64{}
	if n.Site.Weight != "" {
		s.WeightType = weight.Type.String()
		for d, length := range weight.Ne {
			if d < 2 || length > 1 {
				s.Shape = append(s.Shape, int64(length))
			}
		}
	}
	if n.IsRouted() {
		s.Experts = weight.Ne[2]
	}
	if first.Site.Name != s.Name {
		s.Shares = first.Site.Name
	}
	return index
}

func (l *ledger) gap(site string, kind profile.Kind, reason string) {
	if gap := (profile.Gap{Site: site, Kind: kind, Reason: reason}); !slices.Contains(l.Gaps, gap) {
		l.Gaps = append(l.Gaps, gap)
	}
}

// count adds a graph that has run.
func (l *ledger) count(g *Graph) {
	width := len(g.Batch.Tokens)
	for _, n := range g.Nodes {
		if n.Site == nil {
			continue
		}
		s := &l.Sites[l.index[n.Site.Name]]
		s.Products[n.Device()]++
		s.Widths = [2]int{min(cmp.Or(s.Widths[0], width), width), max(s.Widths[1], width)}
	}
	l.Reduction = g.hook.reducer.Counts
	if g.hook.reducer.Suspect {
		l.gap("", profile.Input, "the maxima that "+strings.Join(l.Reduction.Distrusted, " and ")+
			" computed stopped agreeing with the host's, so earlier ones are in doubt; run again with --reduce host")
	}
}

func (l *ledger) notePeak(b *profile.Block, batch Batch) {
	role := l.Sites[b.Site].Role
	best := l.peaks[role]
	for i, value := range b.MaxAbs {
		if value > best.value && b.Position[i] != profile.None {
			best = peak{value, b.Prompt, b.Position[i], batch.Tokens[b.Position[i]-batch.Position]}
		}
	}
	if best.value > 0 {
		l.peaks[role] = best
	}
}

func (l *ledger) coverage(text func(int32) string) Coverage {
	c := l.Coverage
	if text == nil {
		return c
	}
	for _, p := range l.peaks {
		c.Excerpts = append(c.Excerpts, profile.Excerpt{Prompt: p.prompt, Position: p.position, Text: text(p.token)})
	}
	slices.SortFunc(c.Excerpts, func(a, b profile.Excerpt) int {
		return cmp.Or(cmp.Compare(a.Prompt, b.Prompt), cmp.Compare(a.Position, b.Position), cmp.Compare(a.Text, b.Text))
	})
	c.Excerpts = slices.Compact(c.Excerpts)
	return c
}
