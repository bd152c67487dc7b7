//go:build cgo

package fix

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/fix/plan"
	"github.com/rangeprof/rangeprof/profile"
)

// graphList is the observer that copies one graph of each shape that the engine runs.
type graphList struct{ graphs []plan.Graph }

// Begin implements [hook.Observer].
func (l *graphList) Begin(g *hook.Graph) error {
	graph, err := copyGraph(g)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(l.graphs, graph.HasNodesOf) {
		l.graphs = append(l.graphs, graph)
	}
	return nil
}

// End implements [hook.Observer].
func (*graphList) End(*hook.Graph) error { return nil }

// A graphCopy is a graph on its way out of the engine's memory.
type graphCopy struct {
	from    *hook.Graph
	to      plan.Graph
	indices map[*ggml.Tensor]int
}

func copyGraph(g *hook.Graph) (plan.Graph, error) {
	c := graphCopy{from: g, indices: map[*ggml.Tensor]int{}}
	for _, n := range g.Nodes {
		if !n.Runs() || n.Op() == plan.Leaf {
			continue
		}
		if _, read := c.indices[n.Tensor]; read {
			return nil, fmt.Errorf("%w: its graph reads %s before it computes it", ggml.ErrUnsupported, n.Label())
		}
		c.addNode(n)
	}
	for _, n := range g.Nodes {
		if n.Site != nil && n.Runs() {
			c.addSite(n)
		}
	}
	return c.to, nil
}

func (c *graphCopy) addNode(n *hook.Node) {
	t := plan.Tensor{Op: n.Describe(), Ne: n.Ne, Nb: n.Nb, Overwrites: plan.Absent}
	for i := range t.Params {
		t.Params[i] = n.Param(i)
	}
	for i, source := range n.Src {
		t.Sources[i] = plan.Absent
		if source != nil && source != n.Tensor { // ggml_cast names its result as a source
			t.Sources[i] = c.indexOf(n.Source(i))
		}
	}
	if n.ViewSrc != nil && !n.IsView() {
		t.Overwrites = c.indexOf(n.ViewSrc)
	}
	c.indices[n.Tensor] = len(c.to)
	c.to = append(c.to, t)
}

func (c *graphCopy) addSite(n *hook.Node) {
	recorded := map[profile.Kind]int{}
	for kind, t := range n.Recorded() {
		recorded[kind] = c.indexOf(t)
	}
	t := &c.to[c.indices[n.Tensor]]
	t.Site = n.Site.Name
	t.Recorded = recorded
}

// indexOf returns where a tensor is in the copy. One that no node has computed is added as a leaf.
func (c *graphCopy) indexOf(t *ggml.Tensor) int {
	if i, known := c.indices[t]; known {
		return i
	}
	leaf := plan.Tensor{Op: plan.Leaf, Ne: t.Ne, Nb: t.Nb, Overwrites: plan.Absent}
	if name, isWeight := c.from.WeightName(t); isWeight {
		leaf.Weight = name
	} else if t.Op() == plan.Leaf && !t.IsInput() {
		leaf.Address = uint64(uintptr(unsafe.Pointer(t)))
	}
	c.indices[t] = len(c.to)
	c.to = append(c.to, leaf)
	return c.indices[t]
}
