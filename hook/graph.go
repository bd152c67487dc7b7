//go:build cgo

package hook

import (
	"slices"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/internal/reduce"
	"github.com/rangeprof/rangeprof/profile"
)

// A Graph is what the engine computes for one batch.
type Graph struct {
	batch Batch
	Nodes []*Node // in the order that they run

	hook     *Hook
	byTensor map[*ggml.Tensor]*Node
	cgraph   ggml.Graph // set if the batch is inferred

	weightNames map[*ggml.Tensor]string // for the weights that have none
	mayFlush    bool                    // of any node
}

// A Node is one operation of a graph. Its tensors hold their values only while
// a function given to Watch runs: the result always, and the sources unless the
// operation ran in place, which a matmul never does.
type Node struct {
	*ggml.Tensor
	// Site is set for all that is recorded: what multiplies, attention, norms and casts.
	Site *Site
	// Attention is set for flash attention, and for the softmax of the other kind.
	Attention *Attention
	// Repeated says that an earlier graph has shown the node with the same values.
	Repeated bool

	graph       *Graph
	index       int
	subBatch    *Batch      // if set, the only tokens of the graph's batch that it works on
	readers     []*Node     // the nodes that have this one as a source
	firstReader *Node       // of a matmul: the graph's first that reads the same activation
	inputs      *reduce.Job // of such a first matmul: that activation

	isKQ, isKQV bool    // it is the first or the second matmul of attention
	matmul      *matmul // once the guard has looked at it
	cast        *cast

	// originals has the f32 values of those sources that lost some in a cast. The result is recomputed from
	// them, and is then restored.
	originals                map[*ggml.Tensor]originalView
	needsRestoring, restored bool
	mayFlush                 bool // its zeros need not be true ones

	// mayBeSkipped says that only the guard needs the node's result, and skipped that it does not after all.
	mayBeSkipped, skipped bool

	stale    bool // the result has been replaced since the jobs were done
	watchers []func() error
	jobs     []*reduce.Job
}

func newGraph(h *Hook, batch Batch, tensors []*ggml.Tensor) *Graph {
	g := &Graph{batch: batch, Nodes: make([]*Node, len(tensors)), hook: h, cgraph: h.cgraph}
	g.byTensor = make(map[*ggml.Tensor]*Node, len(tensors))
	nodes := make([]Node, len(tensors))
	for i, t := range tensors {
		nodes[i] = Node{Tensor: t, graph: g, index: i}
		g.Nodes[i] = &nodes[i]
		g.byTensor[t] = &nodes[i]
	}
	// An activation is what matmuls have in common when they read the same columns.
	type activation struct{ tensor, experts *ggml.Tensor }
	firsts := map[activation]*Node{}
	for _, n := range g.Nodes {
		if !n.Runs() {
			continue
		}
		for i, t := range n.Src {
			if t == nil || t == n.Tensor { // ggml_cast names its result as a source
				continue
			}
			if source := g.byTensor[n.source(i)]; source != nil {
				source.readers = append(source.readers, n)
			}
		}
		if n.IsMatmul() {
			key := activation{n.source(1), n.source(2)}
			if n.weightSource() == 1 {
				key.experts = n.Tensor // a convolution's patches are its own
			}
			if firsts[key] == nil {
				firsts[key] = n
			}
			n.firstReader = firsts[key]
		}
	}
	if g.cgraph != 0 {
		g.inferBatch(h.label)
	}
	if batch.isImage {
		g.inferPatches()
	}
	nameSites(g)
	if g.nameWeights() {
		nameSites(g)
	}
	g.findCasts()
	nameOtherSites(g)
	if batch.Repeat {
		g.markRepeated()
	}
	return g
}

// find returns the graph's leaf or node with that name, or nil.
func (g *Graph) find(name string) *ggml.Tensor {
	whole := g.cgraph
	if whole == 0 {
		whole, _ = ggml.GraphOf(g.Nodes[0].Tensor) // that is how the nodes were found
	}
	return whole.Find(name)
}

// isCastInto reports whether a cast of the graph writes to a tensor.
func (g *Graph) isCastInto(storage *ggml.Tensor) bool {
	return slices.ContainsFunc(g.Nodes, func(n *Node) bool { return n.cast != nil && n.Storage() == storage })
}

// reader returns the first node that reads n's result with one of these
// operations, or nil.
func (n *Node) reader(ops ...string) *Node {
	if i := slices.IndexFunc(n.readers, func(r *Node) bool { return slices.Contains(ops, r.Op()) }); i >= 0 {
		return n.readers[i]
	}
	return nil
}

// producer returns the node that computes t's values, or nil if t is an input.
// They are sure to be there when it has run, and no later: an operation that
// runs in place overwrites its source.
func (g *Graph) producer(t *ggml.Tensor) *Node {
	if n := g.byTensor[g.root(t)]; n != nil && n.Runs() {
		return n
	}
	return nil
}

// cheapestStop is like producer, but prefers a matmul that runs while t still
// has a reader to come, as the residual stream does. The engine stops there anyway.
func (g *Graph) cheapestStop(t *ggml.Tensor) *Node {
	made := g.producer(t)
	if made == nil || made.IsMatmul() || len(made.readers) == 0 {
		return made
	}
	if slices.ContainsFunc(made.readers, func(r *Node) bool { return r.ViewSrc != nil }) {
		return made // a reader that is a view of it may write to it
	}
	last := made.readers[len(made.readers)-1]
	if !slices.Contains(last.Src[:], made.Tensor) {
		return made // a reader on another backend has a copy, and does not keep t alive
	}
	if i := slices.IndexFunc(g.Nodes[made.index:last.index], (*Node).IsMatmul); i >= 0 {
		return g.Nodes[made.index+i]
	}
	return made
}

// Label names the node for a message.
func (n *Node) Label() string {
	if n.Site != nil {
		return n.Site.Name
	}
	if name := n.Name(); !autoName.MatchString(name) {
		return name
	}
	return strings.ToLower(n.Describe())
}

// layer returns the layer of the node's site or name, or else of the last site
// before it.
func (n *Node) layer() int32 {
	layer, err := strconv.Atoi(strings.TrimLeft(layerSuffix.FindString(n.Name()), "-_l"))
	if n.Site == nil && err == nil {
		return int32(layer)
	}
	for _, earlier := range slices.Backward(n.graph.Nodes[:n.index+1]) {
		if earlier.Site != nil {
			return earlier.Site.Layer
		}
	}
	return profile.None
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

// source returns the node's i'th source as the model's code gave it. Where that
// lies on another backend, the scheduler has put a copy in its place, which it
// links to the original by name alone.
func (n *Node) source(i int) *ggml.Tensor {
	t := n.Src[i]
	if t == nil || !t.NameHas('#') || n.graph.byTensor[t] != nil {
		return t
	}
	name, _ := uncopiedName(t)
	for _, earlier := range slices.Backward(n.graph.Nodes[:n.index]) {
		if earlier.Ne == t.Ne && earlier.Name() == name {
			return earlier.Tensor
		}
	}
	return t
}

// uncopiedName strips backend#name#n, a copy's name, to the original's.
func uncopiedName(t *ggml.Tensor) (name string, copied bool) {
	if !t.NameHas('#') {
		return t.Name(), false
	}
	_, name, _ = strings.Cut(t.Name(), "#")
	name, _, _ = strings.Cut(name, "#")
	return name, true
}

// root returns the tensor that t is a view of, or else t.
func (g *Graph) root(t *ggml.Tensor) *ggml.Tensor {
	for t.IsView() {
		if n := g.byTensor[t]; n != nil {
			t = n.source(0)
		} else {
			t = t.Src[0]
		}
	}
	return t
}

func nameOf(t *ggml.Tensor) string {
	name, _ := uncopiedName(t)
	return name
}
