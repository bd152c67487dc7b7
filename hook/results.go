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
	Node *Node
	// Key is the same for it in another graph of the same batch, and no other of its graph has it.
	Key   string
	Name  string
	Layer int32
	// Stored is the type of its weight, or the narrower of K's and V's.
	Stored      ggml.Type
	IsAttention bool
	// Width is how many values a column has. A column of attention has all of a token's heads.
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
	slices.SortFunc(results, func(a, b *Result) int { return a.Node.index - b.Node.index })
	uses := map[string]int{}
	for _, r := range results {
		uses[r.Name]++
		r.Key = fmt.Sprint(r.Name, " ", uses[r.Name], r.Width, r.Columns)
	}
	return results
}

func resultOf(n *Node) *Result {
	r := &Result{Node: n, Width: n.Ne[0], Columns: n.Columns()}
	switch {
	case n.Attention != nil:
		return attentionResult(n)
	case n.IsMatmul() && n.Site.weight != "":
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

func attentionResult(n *Node) *Result {
	key, value := n.Attention.kv()
	r := &Result{Node: value.reader, Name: n.Site.Name, Layer: n.Site.Layer, IsAttention: true}
	r.Stored = key.reader.Src[key.source].Type
	if v := value.reader.Src[value.source].Type; v.Bits() < r.Stored.Bits() {
		r.Stored = v
	}
	ne := r.Node.Ne
	heads := ne[2]
	if n.Attention.IsFlash() {
		heads = ne[1]
	}
	r.Width = ne[0] * heads
	r.Columns = r.Node.Columns() / heads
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
		Node: sort, Name: at.site("routing").Name, Layer: at.layer,
		Width: min(n.Src[2].Ne[0], sort.Ne[0]), Columns: sort.Columns(), isRouting: true,
	}
}

// Values copies the columns, while the node is watched. It reuses dst's memory if there is enough.
func (r *Result) Values(dst []float32) []float32 {
	n := r.Node
	switch {
	case r.isRouting:
		return r.chosenScores(dst[:0])
	case !n.isKQV:
		return Values(n.Tensor, dst)
	}
	// KQV has a head's tokens together, and flash attention a token's heads.
	byHead := Values(n.Tensor, nil)
	size := n.Ne[0]
	dst = slices.Grow(dst[:0], len(byHead))[:len(byHead)]
	for c := range n.Columns() {
		at := indexOf(c, n.Ne)
		token := at[3]*n.Ne[1] + at[1]
		copy(dst[token*r.Width+at[2]*size:], byHead[c*size:][:size])
	}
	return dst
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

// Position returns that of a column's token in the prompt, or profile.None.
func (r *Result) Position(column int) int32 {
	b := r.Node.Batch()
	switch {
	case r.Node.IsMatmul() && !r.IsAttention:
		return b.position(r.Node.tokenAxis().token(indexOf(column, r.Node.Ne)))
	case r.Columns == len(b.Tokens):
		return b.position(column)
	}
	return profile.None
}
