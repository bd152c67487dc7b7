//go:build cgo

package hook

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/profile"
)

// A Result is a node whose values mean the same in any build, on any device, and with or
// without flash attention. That is an embedding, a matmul by a weight, attention, or the
// scores of the experts that a token is routed to.
type Result struct {
	// Node is where the engine has to stop for it.
	Node *Node
	// Key is the same for it in another graph of the same batch, and no other of its graph has it.
	Key          string
	Name, Device string
	Layer        int32
	// Stored is the type of its weight, or the narrower of K's and V's.
	Stored      ggml.Type
	IsAttention bool
	// Width is how many values a column has.
	Width, Columns int

	isRouting bool
}

// minResultWidth leaves out a gate's few values, which can all be near zero by chance.
const minResultWidth = 32

// Results returns the graph's results, in the order that they are computed.
func (g *Graph) Results() (results []*Result) {
	for _, n := range g.Nodes {
		if r := resultOf(n); r != nil && r.Width >= minResultWidth {
			results = append(results, r)
		}
		r := routingOf(n)
		if r != nil && !slices.ContainsFunc(results, func(other *Result) bool { return other.Node == r.Node }) {
			results = append(results, r)
		}
	}
	slices.SortStableFunc(results, func(a, b *Result) int { return a.Node.index - b.Node.index })
	uses := map[string]int{}
	for _, r := range results {
		uses[r.Name]++
		r.Key = fmt.Sprint(r.Name, " ", uses[r.Name], r.Width, r.Columns)
	}
	return results
}

func resultOf(n *Node) *Result {
	r := &Result{Node: n, Device: n.Device(), Width: n.Ne[0], Columns: n.Columns()}
	switch {
	case n.Attention != nil:
		return attentionResult(n)
	case n.MultipliesWeight():
		r.Name = n.Site.Name
		r.Layer = n.Site.Layer
		r.Stored = n.Src[n.weightSource()].Type
	case n.Op() == "GET_ROWS" && n.Runs() && n.Type.IsFloat() && n.graph.isWeight(n.source(0)):
		weight, _ := n.graph.weightName(n.source(0))
		r.Name = strings.TrimSuffix(weight, ".weight")
		r.Layer = profile.None
		r.Stored = n.Src[0].Type
	default:
		return nil
	}
	return r
}

// MultipliesWeight reports whether the node is a matmul by a weight, unlike those of attention.
func (n *Node) MultipliesWeight() bool { return n.IsMatmul() && n.Site.weight != "" }

// attentionResult takes attention where a weight reads it. Before that, its layout depends
// on flash attention, and a quantized cache has it rotated.
func attentionResult(n *Node) *Result {
	reader := n
	for !reader.MultipliesWeight() && len(reader.readers) > 0 {
		reader = reader.readers[0]
	}
	if !reader.MultipliesWeight() || reader.IsMulMatID() || reader.weightSource() != 0 {
		return nil
	}
	key, value := n.Attention.kv()
	r := &Result{
		Node: reader, Name: n.Site.Name, Device: n.Device(), Layer: n.Site.Layer, IsAttention: true,
		Stored: key.reader.Src[key.source].Type, Width: reader.Src[1].Ne[0], Columns: reader.Src[1].Columns(),
	}
	if v := value.reader.Src[value.source].Type; v.Bits() < r.Stored.Bits() {
		r.Stored = v
	}
	return r
}

// routingOf returns the sort that picks a MUL_MAT_ID's experts, or nil.
func routingOf(n *Node) *Result {
	if !n.IsMatmul() || !n.IsMulMatID() {
		return nil
	}
	sort := n.graph.producer(n.source(2))
	if sort == nil || sort.Op() != "ARGSORT" && sort.Op() != "TOP_K" {
		return nil
	}
	_, at := weightSite(n.Site.weight)
	return &Result{
		Node: sort, Name: at.site("routing").Name, Device: sort.Device(), Layer: at.layer,
		Width: min(n.Src[2].Ne[0], sort.Ne[0]), Columns: sort.Columns(), isRouting: true,
	}
}

// Values copies the columns, while the node is watched. It reuses dst's memory if there is enough.
func (r *Result) Values(dst []float32) []float32 {
	switch {
	case r.isRouting:
		return r.chosenScores(dst[:0])
	case r.IsAttention:
		return Values(r.Node.Src[1], dst)
	}
	return Values(r.Node.Tensor, dst)
}

// Replace gives the rest of the graph other values. It leaves attention, which has been read by
// then, and a routing, which is for Reroute.
func (r *Result) Replace(values []float32) {
	if !r.isRouting && !r.IsAttention {
		r.Node.ReplaceAll(values)
	}
}

// chosenScores stay close where a near tie picks another expert, and do not where the sort is wrong.
func (r *Result) chosenScores(dst []float32) []float32 {
	scores := Values(r.Node.Src[0], nil)
	experts := r.Node.Src[0].Ne[0]
	for ranked := range slices.Chunk(r.Routes(), r.Node.Ne[0]) {
		for _, expert := range ranked[:r.Width] {
			dst = append(dst, scores[:experts][expert])
		}
		slices.Sort(dst[len(dst)-r.Width:]) // TOP_K promises no order
		scores = scores[experts:]
	}
	return dst
}

// Routes returns each token's experts, best first, or nil if the result is no routing.
func (r *Result) Routes() []int32 {
	if !r.isRouting {
		return nil
	}
	var staging []byte
	return slices.Clone(ggml.Elements[int32](r.Node.Bytes(0, r.Node.Size(), &staging)))
}

// Reroute gives the rest of the graph the experts that another graph's Routes has.
func (r *Result) Reroute(routes []int32) {
	theirs := len(routes) / r.Columns
	for token := range r.Columns {
		r.Node.Write(offsetOf(r.Node.Tensor, indexOf(token, r.Node.Ne)), ggml.Raw(routes[token*theirs:][:r.Width]))
	}
}

// Place returns the prompt and the position of a column's token. The position may be profile.None.
func (r *Result) Place(column int) (prompt, position int32) {
	switch {
	case r.Node.IsMatmul():
		return r.Node.Place(column)
	case r.Columns == r.Node.Batch().Len():
		return r.Node.Batch().Place(column)
	}
	return r.Node.Batch().Place(-1)
}
