//go:build cgo

package hook

import (
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// Coverage is the part of a run's facts that the hook finds out.
type Coverage struct {
	Sites     []profile.Site
	Gaps      []profile.Gap
	Excerpts  []profile.Excerpt
	Faults    []profile.Fault
	Reduction profile.Reduction

	Uncomputed   map[string]int64
	WarmupTokens int64

	NonfiniteWeights []profile.NonfiniteWeight
	ZeroWeights      []string
	Flushed          map[string]int64
}

// Apply puts the coverage into a run's facts.
func (c Coverage) Apply(run *profile.Run) {
	run.Sites = c.Sites
	run.Gaps = c.Gaps
	run.Excerpts = c.Excerpts
	run.Faults = c.Faults
	run.Reduction = c.Reduction
	run.Uncomputed = c.Uncomputed
	run.WarmupTokens = c.WarmupTokens
	run.NonfiniteWeights = c.NonfiniteWeights
	run.ZeroWeights = c.ZeroWeights
	run.Flushed = c.Flushed
}

// A coverageBuilder builds a run's Coverage as its graphs go by.
type coverageBuilder struct {
	Coverage
	index   map[string]int  // into Sites
	weights map[string]bool // those that a graph has read
}

// A siteRef refers to one of a Coverage's sites.
type siteRef struct {
	index      int
	name, role string
}

// size grows whenever there is something new that must not be lost to a crash.
func (l *coverageBuilder) size() int { return len(l.Sites) + len(l.Gaps) }

// site returns the node's site, which it adds if it is new.
func (l *coverageBuilder) site(n *Node) siteRef {
	index, known := l.index[n.Site.Name]
	if !known {
		index = len(l.Sites)
		l.index[n.Site.Name] = index
		l.Sites = append(l.Sites, describeSite(n))
	}
	return siteRef{index, n.Site.Name, n.Site.Role}
}

func describeSite(n *Node) profile.Site {
	s := profile.Site{Name: n.Site.Name, Role: n.Site.Role, Layer: n.Site.Layer, Op: n.Op(), Precision: n.precision()}
	s.Scale = n.attentionScale()
	s.Cache = n.cache()
	s.InProjector = n.graph.batch.isImage
	if !n.IsMatmul() {
		return s
	}
	s.SourcePrecision = precisions[n.Param(3)] // builds from before ggml_prec_set_src leave it 0
	s.SourceType = n.Src[1].Type.String()
	weight := n.Src[n.weightSource()]
	if n.Site.weight != "" {
		s.WeightType = weight.Type.String()
		for d, length := range weight.Ne {
			if d < 2 || length > 1 {
				s.Shape = append(s.Shape, int64(length))
			}
		}
	}
	if n.IsMulMatID() {
		s.Experts = weight.Ne[2]
	}
	if n.firstReader.Site.Name != s.Name {
		s.Shares = n.firstReader.Site.Name
	}
	return s
}

func (l *coverageBuilder) gap(site string, kind profile.Kind, reason string) {
	gap := profile.Gap{Site: site, Kind: kind, Reason: reason}
	if !slices.Contains(l.Gaps, gap) {
		l.Gaps = append(l.Gaps, gap)
	}
}

// noteWeight notes a weight that has NaN or inf, or is a matrix of zeros.
func (l *coverageBuilder) noteWeight(name string, shape []int64, stats *weightStats) {
	if stats.BadRows == 0 {
		if stats.Max == 0 && stats.Rows > 1 && !slices.Contains(l.ZeroWeights, name) {
			l.ZeroWeights = append(l.ZeroWeights, name)
		}
		return
	}
	bad := profile.NonfiniteWeight{
		Name: name, Type: stats.Type.String(), Expert: profile.None,
		Rows: stats.BadRows, Elements: stats.BadElements, OnlyInf: !stats.HasNaN,
	}
	if len(shape) == 3 && shape[2] > 1 && strings.Contains(name, "exps") {
		bad.Expert = int32(stats.FirstBad / shape[1])
	}
	isSame := func(known profile.NonfiniteWeight) bool { return known.Name == name }
	if !slices.ContainsFunc(l.NonfiniteWeights, isSame) {
		l.NonfiniteWeights = append(l.NonfiniteWeights, bad)
	}
}

func (l *coverageBuilder) noteRead(g *Graph) {
	for _, n := range g.Nodes {
		for i, t := range n.Src {
			if t != nil && n.Runs() {
				if name, ok := g.weightName(n.source(i)); ok {
					l.weights[name] = true
				}
			}
		}
	}
}

// countUncomputed counts the tokens that a program left out of a matmul.
func (l *coverageBuilder) countUncomputed(n *Node) {
	g := n.graph
	if g.batch.isImage { // it merges patches, and drops none
		return
	}
	if !g.batch.inferred || n.subBatch == nil && !n.Empty() || n.Op() != "MUL_MAT" && !n.IsMulMatID() {
		return
	}
	left := len(g.batch.Tokens)
	if !n.Empty() {
		left -= len(n.subBatch.Tokens)
	}
	if weight, ok := g.weightName(n.source(0)); ok && left > 0 && !autoName.MatchString(weight) {
		if l.Uncomputed == nil {
			l.Uncomputed = map[string]int64{}
		}
		site, _ := weightSite(weight)
		l.Uncomputed[site.Name] += int64(left)
	}
}

// count adds a graph that has run.
func (l *coverageBuilder) count(g *Graph) {
	if g.batch.Phase == profile.PhaseWarmup {
		l.WarmupTokens += int64(len(g.batch.Tokens))
		return
	}
	l.Reduction = g.hook.reducer.Counts
	if g.hook.reducer.Unreliable {
		reason := "the maxima that " + strings.Join(l.Reduction.Distrusted, " and ") +
			" computed differ from the host's, so earlier ones may be wrong too; run again with --reduce host"
		l.gap("", profile.Input, reason)
	}
	if g.batch.Recorded() == 0 || g.batch.part(0).Foreign { // it was counted when it first ran, or is by another shard
		return
	}
	for _, n := range g.Nodes {
		l.countUncomputed(n)
		if n.Site == nil || n.Repeated {
			continue
		}
		index, recorded := l.index[n.Site.Name]
		if !recorded {
			continue
		}
		s := &l.Sites[index]
		width := len(n.Batch().Tokens)
		if s.Widths[0] == 0 || width < s.Widths[0] {
			s.Widths[0] = width
		}
		s.Widths[1] = max(s.Widths[1], width)
		if n.IsMatmul() {
			if s.Products == nil {
				s.Products = map[string]int64{}
			}
			s.Products[n.Device()]++
		}
	}
}
