package hook

import (
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
)

// A Graph is what the engine computes for one batch.
type Graph struct {
	Batch Batch
	Nodes []*Node // in the order that they run

	hook     *Hook
	byTensor map[*ggml.Tensor]*Node
}

// A Node is one operation of a graph. Its tensors hold their values only while
// a function given to Watch runs: the result always, and the sources unless the
// operation ran in place, which a product never does.
type Node struct {
	*ggml.Tensor
	// Site is set for a product that runs.
	Site *Site

	graph    *Graph
	index    int
	watchers []func() error
	jobs     []*reduce.Job
}

func newGraph(h *Hook, batch Batch, tensors []*ggml.Tensor) *Graph {
	g := &Graph{Batch: batch, Nodes: make([]*Node, len(tensors)), hook: h, byTensor: make(map[*ggml.Tensor]*Node, len(tensors))}
	nodes := make([]Node, len(tensors))
	for i, t := range tensors {
		nodes[i] = Node{Tensor: t, graph: g, index: i}
		g.Nodes[i], g.byTensor[t] = &nodes[i], &nodes[i]
	}
	nameSites(g)
	return g
}

// Watch stops the engine after the node has run, and calls f.
func (n *Node) Watch(f func() error) { n.watchers = append(n.watchers, f) }

// measure returns a job that is done by the time that the node's watchers run.
// All of a node's jobs share one trip to the device.
func (n *Node) measure(t *ggml.Tensor) *reduce.Job {
	for _, j := range n.jobs {
		if j.Tensor == t {
			return j
		}
	}
	n.jobs = append(n.jobs, reduce.NewJob(t))
	return n.jobs[len(n.jobs)-1]
}

// IsProduct reports whether the node is a MUL_MAT or a MUL_MAT_ID that runs.
func (n *Node) IsProduct() bool { return (n.Op() == "MUL_MAT" || n.IsRouted()) && n.Runs() }

// IsRouted reports whether the node is a MUL_MAT_ID.
func (n *Node) IsRouted() bool { return n.Op() == "MUL_MAT_ID" }

// Label names the node for a message.
func (n *Node) Label() string {
	if n.Site != nil {
		return n.Site.Name
	}
	return n.Name()
}

// Device returns the public name of the device that holds the node's result.
// Accelerators such as BLAS share the CPU's memory, and count as the CPU.
func (n *Node) Device() string {
	if d := n.Buffer.Device(); d != 0 && !n.Buffer.IsHost() {
		name, _ := d.Public()
		return name
	}
	return "CPU"
}

// Source returns the node's i'th source as the model's code gave it. Where that
// lies on another backend, the scheduler has put a copy in its place, which it
// links to the original by name alone.
func (n *Node) Source(i int) *ggml.Tensor {
	t := n.Src[i]
	if t == nil || n.graph.byTensor[t] != nil {
		return t
	}
	if name, copied := uncopiedName(t); copied {
		for j := n.index - 1; j >= 0; j-- {
			if earlier := n.graph.Nodes[j]; earlier.Ne == t.Ne && earlier.Name() == name {
				return earlier.Tensor
			}
		}
	}
	return t
}

// uncopiedName strips backend#name#n, a copy's name, to the original's.
func uncopiedName(t *ggml.Tensor) (name string, copied bool) {
	if _, name, copied = strings.Cut(t.Name(), "#"); !copied {
		return t.Name(), false
	}
	name, _, _ = strings.Cut(name, "#")
	return name, true
}

// root returns the tensor that t is a view of, or else t.
func (g *Graph) root(t *ggml.Tensor) *ggml.Tensor {
	for t.IsView() {
		if n := g.byTensor[t]; n != nil {
			t = n.Source(0)
		} else {
			t = t.Src[0]
		}
	}
	return t
}
